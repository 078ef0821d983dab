module interop

go 1.22.0

require (
	github.com/klauspost/compress v1.18.0
	golang.org/x/mod v0.23.0
)
