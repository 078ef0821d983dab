package main

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
	"os"
	"slices"
	"time"
)

// As much of RFC 3161 and RFC 5652 as it takes to check a reply that was signed with SHA-256.

type timeStampReply struct {
	Status asn1.RawValue
	Token  struct {
		Type   asn1.ObjectIdentifier
		Signed struct {
			Version int
			Digests asn1.RawValue
			Content struct {
				Type asn1.ObjectIdentifier
				Info []byte `asn1:"explicit,tag:0"`
			}
			Certificates asn1.RawValue `asn1:"tag:0"`
			Signers      []struct {
				Version    int
				ID, Digest asn1.RawValue
				Attributes asn1.RawValue `asn1:"tag:0"`
				Algorithm  asn1.RawValue
				Signature  []byte
			} `asn1:"set"`
		} `asn1:"explicit,tag:0"`
	}
}

type timeStampInfo struct {
	Version int
	Policy  asn1.ObjectIdentifier
	Imprint struct {
		Algorithm pkix.AlgorithmIdentifier
		Hash      []byte
	}
	Serial *big.Int
	Time   time.Time `asn1:"generalized"`
}

type attribute struct {
	Type   asn1.ObjectIdentifier
	Values []asn1.RawValue `asn1:"set"`
}

var (
	messageDigest = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 4}
	algorithms    = map[x509.PublicKeyAlgorithm]x509.SignatureAlgorithm{x509.ECDSA: x509.ECDSAWithSHA256, x509.RSA: x509.SHA256WithRSA}
)

func stampedAt(data []byte, text string) int64 {
	var reply timeStampReply
	var info timeStampInfo
	var attributes []attribute
	must(asn1.Unmarshal(data, &reply))
	signed := reply.Token.Signed
	must(asn1.Unmarshal(signed.Content.Info, &info))
	require(len(signed.Signers) == 1, "a time stamp's signers")
	signer := signed.Signers[0]
	covered := append([]byte{0x31}, signer.Attributes.FullBytes[1:]...) // they are signed as a SET
	must(asn1.UnmarshalWithParams(covered, &attributes, "set"))
	textHash, infoHash := sha256.Sum256([]byte(text)), sha256.Sum256(signed.Content.Info)
	coversInfo := slices.ContainsFunc(attributes, func(one attribute) bool {
		return one.Type.Equal(messageDigest) && len(one.Values) == 1 && bytes.Equal(one.Values[0].Bytes, infoHash[:])
	})
	if !coversInfo || !bytes.Equal(info.Imprint.Hash, textHash[:]) {
		return 0
	}
	options := x509.VerifyOptions{
		Roots:         x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
		CurrentTime:   info.Time,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping},
	}
	require(options.Roots.AppendCertsFromPEM(must(os.ReadFile(*rootsFile))), "the roots")
	certificates := must(x509.ParseCertificates(signed.Certificates.Bytes))
	for _, certificate := range certificates {
		options.Intermediates.AddCert(certificate)
	}
	for _, certificate := range certificates {
		_, untrusted := certificate.Verify(options)
		wrong := certificate.CheckSignature(algorithms[certificate.PublicKeyAlgorithm], covered, signer.Signature)
		if untrusted == nil && wrong == nil && slices.Contains(certificate.ExtKeyUsage, x509.ExtKeyUsageTimeStamping) {
			return info.Time.Unix()
		}
	}
	return 0
}
