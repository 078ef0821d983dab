"""What the gateway and the console share as HTTP servers."""
