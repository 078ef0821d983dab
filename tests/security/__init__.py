"""A package, so that its tests share the secured servers, which end after the last of them."""
