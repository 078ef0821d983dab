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

// optional returns nil for null.
func (c *cursor) optional() []byte {
	marker := c.take(1)[0]
	require(marker == 0 || marker == 2, "an optional field")
	if marker == 0 {
		return nil
	}
	return c.bytes()
}

type record struct {
	offset  int64
	content [][]byte // the values of its content headers, which in format 2 are hashes
	value   []byte
}

func (c *cursor) frame() (r record, frame []byte) {
	start := *c
	r.offset = c.long()
	c.long()
	c.optional()
	if count := c.long(); count != 0 {
		for range count {
			if name, value := c.bytes(), c.optional(); string(name) == contentHeader && value != nil {
				r.content = append(r.content, value)
			}
		}
		require(count > 0 && c.long() == 0, "the headers")
	}
	r.value = c.optional()
	return r, start[:len(start)-len(*c)]
}

// schema reads a container's header up to its sync marker.
func (c *cursor) schema() []byte {
	require(string(c.take(4)) == "Obj\x01" && c.long() == 2 && string(c.bytes()) == "avro.schema", "the header")
	schema := c.bytes()
	require(string(c.bytes()) == "avro.codec" && string(c.bytes()) == "zstandard" && c.long() == 0, "the codec")
	return schema
}

// eachRecord reads the rest of a container. Each call of `read` takes one record from the block.
func (c *cursor) eachRecord(sync []byte, read func(block *cursor)) {
	require(bytes.Equal(c.take(16), sync), "the header's end")
	for len(*c) > 0 {
		count := c.long()
		block := cursor(must(unpacker.DecodeAll(c.bytes(), nil)))
		for range count {
			read(&block)
		}
		require(len(block) == 0 && bytes.Equal(c.take(16), sync), "a block's end")
	}
}

// checkSegment moves the manifest's last link and the tree past the segment's records, and returns them.
func checkSegment(file cursor, m *manifest, t *tree) (records []record) {
	file.schema()
	least := m.Offsets.Start
	file.eachRecord(slices.Clone(m.lastLink[:16]), func(block *cursor) {
		r, frame := block.frame()
		require(least <= r.offset && r.offset < m.Offsets.End, "a record's offset")
		least = r.offset + 1
		m.lastLink = tlog.RecordHash(slices.Concat(m.lastLink[:], frame))
		require(bytes.Equal(block.take(32), m.lastLink[:]), fmt.Sprint("the link at offset ", r.offset))
		t.add(m.lastLink)
		records = append(records, r)
	})
	return records
}
