"""Avro's zigzag varints, in their shortest form only."""

from sealtrail.errors import FormatError


def encode_long(number: int) -> bytes:
    rest = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


def decode_long(data: bytes, position: int) -> tuple[int, int]:
    """Return the number and the position after it. Raises IndexError at the end of `data`."""
    byte = data[position]
    position += 1
    number = byte & 0x7F
    shift = 7
    while byte > 0x7F:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte == 0 or (shift == 63 and byte > 1):
            raise FormatError("a number is overlong")
        shift += 7
    return (number >> 1) ^ -(number & 1), position
