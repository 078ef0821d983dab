package main

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

var (
	wantedOrigin = flag.String("origin", "", "the anchor log's origin; it is needed with the two flags below")
	rootsFile    = flag.String("tsa-root", "", "require a time stamp under the roots in this PEM file")
	witnessKey   = flag.String("witness", "", "require a cosignature under this key")
)

type anchor struct {
	Format   int
	Origin   string
	Sequence int64
	Previous *struct{ Sha256 string }
	SealedAt time.Time `json:"sealed_at"`
	Start    struct {
		TreeSize int64 `json:"tree_size"`
		Frontier []string
	}
	Leaves                []string
	Checkpoint, Signature string
}

type anchorLog struct {
	*archive
	tree     tree
	origin   string
	lastHash string
	newest   map[string]int64 // by the folder of a partition's manifests
	anchored int
}

// checkAnchors checks the log, if there is one. With a notary's flag, every manifest must be attested.
func (a *archive) checkAnchors() {
	log, text := anchorLog{archive: a, newest: map[string]int64{}}, ""
	paths := must(filepath.Glob(filepath.Join(a.folder, "anchors", "log", "*.json")))
	for sequence := range paths {
		text = log.checkAnchor(int64(sequence))
	}
	if *rootsFile == "" && *witnessKey == "" {
		return
	}
	place = "anchors"
	require(log.origin == *wantedOrigin, "the origin")
	require(log.anchored == len(a.checkpoints), "a manifest has no leaf")
	attestations := filepath.Join(a.folder, "anchors", "attestations", fmt.Sprintf("%012d-*", len(paths)-1))
	var times []int64
	if *rootsFile != "" {
		times = append(times, firstTime(attestations+".tsr", text, stampedAt))
	}
	if *witnessKey != "" {
		times = append(times, firstTime(attestations+".cosig", text, cosignedAt))
	}
	attestedAt := time.Unix(slices.Max(times), 0).UTC().Format(time.RFC3339)
	fmt.Printf(`{"anchored_manifests":%d,"attested_at":%q}`+"\n", log.anchored, attestedAt)
}

// checkAnchor returns the text of its checkpoint.
func (log *anchorLog) checkAnchor(sequence int64) string {
	place = fmt.Sprintf("anchors/log/%012d.json", sequence)
	data, one := must(os.ReadFile(filepath.Join(log.folder, place))), anchor{}
	require(json.Unmarshal(data, &one) == nil && one.Format == 1, "its JSON or format")
	body, found := bytes.CutSuffix(data, []byte(`,"signature":"`+strings.ReplaceAll(one.Signature, "\n", `\n`)+"\"}\n"))
	keys := log.keys.validAt(one.SealedAt)
	require(found && keys.open(one.Signature) == "sealtrail anchor\n"+hash(body)+"\n", "its signature")
	if sequence == 0 {
		log.origin = one.Origin
	} else {
		require(one.Previous != nil && one.Previous.Sha256 == log.lastHash, "the anchor before it")
	}
	require(one.Sequence == sequence && one.Origin == log.origin, "its sequence or origin")
	require(one.Start.TreeSize == log.tree.size && slices.Equal(one.Start.Frontier, log.tree.frontier()), "its start")
	for _, leaf := range one.Leaves {
		log.checkLeaf(strings.Split(leaf, " "))
		log.tree.add(tlog.RecordHash([]byte(leaf)))
	}
	text := keys.open(one.Checkpoint)
	require(text == fmt.Sprintf("%s\n%d\n%s\n", log.origin, log.tree.size, log.tree.root(log.tree.size)), "its checkpoint")
	log.lastHash = hash(data)
	return text
}

func (log *anchorLog) checkLeaf(words []string) {
	if len(words) == 2 && words[0] == "excision" {
		log.read(object{"excisions/" + words[1] + ".json", words[1]})
		return
	}
	require(len(words) == 5 && words[0] == "manifest", "a leaf")
	folder := fmt.Sprintf("manifests/%s/%05d", words[1], must(strconv.Atoi(words[2])))
	sequence := must(strconv.ParseInt(words[3], 10, 64))
	before, seen := log.newest[folder]
	require(!seen || before < sequence, "a second leaf for a manifest")
	log.read(object{fmt.Sprintf("%s/%012d.json", folder, sequence), words[4]})
	log.newest[folder] = sequence
	log.anchored++
}

// firstTime returns the earliest time in the files that hold. `check` gives 0 for one that does not.
func firstTime(pattern, text string, check func(data []byte, text string) int64) int64 {
	var times []int64
	for _, path := range must(filepath.Glob(pattern)) {
		if seconds := check(must(os.ReadFile(path)), text); seconds > 0 {
			times = append(times, seconds)
		}
	}
	require(len(times) > 0, "the last anchor has no trusted "+filepath.Ext(pattern))
	return slices.Min(times)
}

func cosignedAt(line []byte, text string) int64 {
	parts := strings.SplitN(*witnessKey, "+", 3)
	require(len(parts) == 3, "the witness's key")
	material := must(base64.StdEncoding.DecodeString(parts[2]))
	require(len(material) == 33 && material[0] == 4, "the witness's key")
	id := sha256.Sum256(append([]byte(parts[0]+"\n"), material...))
	encoded, found := strings.CutPrefix(string(line), "— "+parts[0]+" ")
	value, err := base64.StdEncoding.DecodeString(encoded)
	if !found || err != nil || len(value) != 76 || !bytes.Equal(value[:4], id[:4]) {
		return 0
	}
	seconds := binary.BigEndian.Uint64(value[4:])
	if !ed25519.Verify(material[1:], fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", seconds, text), value[12:]) {
		return 0
	}
	return int64(seconds)
}
