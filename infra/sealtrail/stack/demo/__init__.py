"""The story that `sealtrail demo` tells on a local stack."""
