package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/mod/sumdb/tlog"
)

var unpacker = must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(100<<20)))

type cursor []byte

func (c *cursor) take(size int64) []byte {
	require(0 <= size && size <= int64(len(*c)), "a size")
	taken := (*c)[:size]
	*c = (*c)[size:]
	return taken
}

func (c *cursor) long() int64 {
	number, size := binary.Varint(*c)
	require(size == len(binary.AppendVarint(nil, number)), "a long")
	c.take(int64(size))
	return number
}

func (c *cursor) bytes() []byte {
	return c.take(c.long())
}

func (c *cursor) optional() {
	marker := c.take(1)[0]
	require(marker == 0 || marker == 2, "an optional field")
	if marker == 2 {
		c.bytes()
	}
}

func (c *cursor) frame() (offset int64, frame []byte) {
	start := *c
	offset = c.long()
	c.long()
	c.optional()
	if count := c.long(); count != 0 {
		for range count {
			c.bytes()
			c.optional()
		}
		require(count > 0 && c.long() == 0, "the headers")
	}
	c.optional()
	return offset, start[:len(start)-len(*c)]
}

// checkSegment moves the manifest's last link and the tree past the segment's records.
func checkSegment(file cursor, m *manifest, t *tree) {
	sync := slices.Clone(m.lastLink[:16])
	require(string(file.take(4)) == "Obj\x01" && file.long() == 2 && string(file.bytes()) == "avro.schema", "the header")
	file.bytes()
	require(string(file.bytes()) == "avro.codec" && string(file.bytes()) == "zstandard", "the codec")
	require(file.long() == 0 && bytes.Equal(file.take(16), sync), "the header's end")
	least := m.Offsets.Start
	for len(file) > 0 {
		count := file.long()
		block := cursor(must(unpacker.DecodeAll(file.bytes(), nil)))
		for range count {
			offset, frame := block.frame()
			require(least <= offset && offset < m.Offsets.End, "a record's offset")
			least = offset + 1
			m.lastLink = tlog.RecordHash(slices.Concat(m.lastLink[:], frame))
			require(bytes.Equal(block.take(32), m.lastLink[:]), fmt.Sprint("the link at offset ", offset))
			t.add(m.lastLink)
		}
		require(len(block) == 0 && bytes.Equal(file.take(16), sync), "a block's end")
	}
}
