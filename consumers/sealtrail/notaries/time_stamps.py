"""Asks an RFC 3161 authority to date a text, and checks its reply."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

from asn1crypto import tsp
from cryptography import x509
from rfc3161_client import (
    HashAlgorithm,
    TimestampRequestBuilder,
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from sealtrail.base.text import visible
from sealtrail.chain.note import parse_base64
from sealtrail.errors import FormatError
from sealtrail.notaries.web import Address, NotaryError

MAX_ROOTS = 1000
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
# What the two libraries raise for bytes that are not what they should be.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_BAD_CERTIFICATE = (x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType)


class TimeStamp(NamedTuple):
    authority: str
    at: datetime


def parse_roots(text: str) -> list[x509.Certificate]:
    """Reads PEM certificates, whatever an editor or mail did to the space around their lines."""
    bodies = ["".join(body.split()) for body in _CERTIFICATE.findall(text)]
    if not bodies or len(bodies) != text.count("BEGIN CERTIFICATE") or len(bodies) > MAX_ROOTS:
        raise FormatError(
            f"expected 1 to {MAX_ROOTS:,} whole certificates, from -----BEGIN CERTIFICATE----- on"
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # common bundles hold roots with odd serial numbers
            roots = [x509.load_der_x509_certificate(parse_base64(body)) for body in bodies]
    except (FormatError, ValueError, *_BAD_CERTIFICATE):
        raise FormatError("a certificate is damaged") from None
    if not any(root.issuer == root.subject for root in roots):
        raise FormatError("it holds no root certificate, which is one that signs itself")
    return roots


def request_time_stamp(address: Address, text: str) -> bytes:
    """The authority's reply, as it came."""
    request = TimestampRequestBuilder(text.encode(), HashAlgorithm.SHA256).build()
    answer = address.post(request.as_bytes(), "application/timestamp-query")
    if answer.status != 200:
        raise NotaryError(f"answered HTTP {answer.status}")
    try:
        read_time_stamp(answer.body, text)
        if _decode(answer.body).tst_info.nonce != request.nonce:
            raise FormatError("it answers another request")
    except FormatError as error:
        raise NotaryError(f"gave no time stamp: {error}") from None
    return answer.body


def read_time_stamp(reply: bytes, text: str) -> TimeStamp:
    """What the reply claims about the text. It does not check the signature."""
    response = _decode(reply)
    try:
        if response.tst_info.message_imprint.message != sha256(text.encode()).digest():
            raise FormatError("it dates another text")
        [signer] = response.signed_data.signer_infos
        for certificate in map(x509.load_der_x509_certificate, response.signed_data.certificates):
            if (certificate.issuer, certificate.serial_number) == (signer.issuer, signer.serial_number):
                at = response.tst_info.gen_time.astimezone(UTC)
                return TimeStamp(visible(certificate.subject.rfc4514_string()), at)
    except (*_MALFORMED, *_BAD_CERTIFICATE):
        raise FormatError("it is malformed") from None
    raise FormatError("it lacks its signer's certificate")


def check_time_stamp(reply: bytes, text: str, roots: Sequence[x509.Certificate]) -> TimeStamp:
    """The certificates must have been valid at the time stamp's own time. They may have expired since."""
    stamp = read_time_stamp(reply, text)
    for choice in _choices(roots):
        with suppress(VerificationError, *_MALFORMED, *_BAD_CERTIFICATE):
            VerifierBuilder(roots=choice).build().verify_message(_decode(reply), text.encode())
            return stamp
    raise FormatError("it does not lead to a trusted root")


def _choices(roots: Sequence[x509.Certificate]) -> Iterator[list[x509.Certificate]]:
    """Of roots that share a name, as an authority's old and new one may, OpenSSL tries only one."""
    yield list(roots)
    names = Counter(root.subject for root in roots)
    for root in roots:
        if names[root.subject] > 1:
            yield [other for other in roots if other is root or other.subject != root.subject]


def _decode(reply: bytes) -> TimeStampResponse:
    try:
        outer = tsp.TimeStampResp.load(reply, strict=True)
        if outer["status"]["status"].native != "granted":
            raise FormatError("it refuses the request")
        # Authorities list certificates in any order, and the parser wants DER's. The order is not signed.
        if certificates := outer["time_stamp_token"]["content"]["certificates"]:
            in_order = b"".join(sorted(certificate.dump() for certificate in certificates))
            reply = reply.replace(certificates.contents, in_order, 1)
        return decode_timestamp_response(reply)
    except _MALFORMED:
        raise FormatError("it is not an RFC 3161 reply that grants the request") from None
