package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const contentHeader = "sealtrail-content"

type contentObject struct {
	Key         string
	RecordCount int `json:"record_count"`
}

type target struct {
	Topic               string
	Partition, Sequence int64
}

// excisions holds what the archive's excisions name, and the acts that have not been found for them yet.
type excisions struct {
	runs     map[target][][2]int64 // each run's first and last offset
	unsealed map[string]string     // an act's id, by its excision's hash
}

func readExcisions(folder string) excisions {
	e := excisions{map[target][][2]int64{}, map[string]string{}}
	for _, path := range must(filepath.Glob(filepath.Join(folder, "excisions", "*.json"))) {
		place = path
		data := must(os.ReadFile(path))
		require(filepath.Base(path) == hash(data)+".json", "its hash")
		var file struct {
			Format  int
			ActID   string `json:"act_id"`
			Targets []struct {
				target
				Offsets string
			}
		}
		require(json.Unmarshal(data, &file) == nil && file.Format == 1, "its JSON or format")
		e.unsealed[hash(data)] = file.ActID
		for _, t := range file.Targets {
			for _, run := range strings.Split(t.Offsets, ",") {
				first, last, isRange := strings.Cut(run, "-")
				if !isRange {
					last = first
				}
				ends := [2]int64{must(strconv.ParseInt(first, 10, 64)), must(strconv.ParseInt(last, 10, 64))}
				e.runs[t.target] = append(e.runs[t.target], ends)
			}
		}
	}
	return e
}

func (e excisions) name(m *manifest, offset int64) bool {
	return slices.ContainsFunc(e.runs[target{m.Log.Topic, m.Log.Partition, m.Sequence}], func(run [2]int64) bool {
		return run[0] <= offset && offset <= run[1]
	})
}

// findActs strikes off each excision whose act is among these records of the control topic.
func (a *archive) findActs(m *manifest, records []record) {
	for _, s := range m.Schemas {
		var schema struct{ Name string }
		if s.Key == "" || json.Unmarshal(a.read(s.object), &schema) != nil || schema.Name != "OperatorAction" {
			continue
		}
		for _, r := range records {
			if len(r.value) < 10 || fmt.Sprintf("%x", r.value[:10]) != s.Prefix {
				continue
			}
			event := cursor(r.value[10:])
			id := string(event.bytes())
			for range 3 { // agent_id, session_id, stream_id
				event.bytes()
			}
			for range 3 { // stream_seq, timestamp, captured
				event.long()
			}
			action, _, text := string(event.bytes()), event.bytes(), event.bytes()
			var details struct{ Excision string }
			if action == "excised" && json.Unmarshal(text, &details) == nil && a.excisions.unsealed[details.Excision] == id {
				delete(a.excisions.unsealed, details.Excision)
			}
		}
	}
}

// checkContent requires each record's content to have the hashes in its frame, or to be excised.
func (a *archive) checkContent(m *manifest, records []record) {
	stored, count := map[int64][][]byte{}, 0
	if m.ContentObject != nil {
		require(filepath.IsLocal(m.ContentObject.Key), "the content object's key")
		stored, count = hashesIn(must(os.ReadFile(filepath.Join(a.folder, m.ContentObject.Key)))), m.ContentObject.RecordCount
	}
	for _, r := range records {
		if len(r.content) == 0 {
			continue
		}
		found, isThere := stored[r.offset]
		require(isThere || a.excisions.name(m, r.offset), fmt.Sprint("no content and no excision at offset ", r.offset))
		require(!isThere || slices.EqualFunc(found, r.content, bytes.Equal), fmt.Sprint("the content at offset ", r.offset))
		delete(stored, r.offset)
		count--
	}
	require(len(stored) == 0 && count == 0, "which records have content")
}

// hashesIn returns the hashes of a content object's headers, by offset.
func hashesIn(file cursor) map[int64][][]byte {
	schema := file.schema()
	sync := sha256.Sum256(schema)
	hashes, least := map[int64][][]byte{}, int64(0)
	file.eachRecord(sync[:16], func(block *cursor) {
		offset, count := block.long(), block.long()
		require(least <= offset && count > 0, "a content record")
		least = offset + 1
		for range count {
			sum := sha256.Sum256(block.bytes())
			hashes[offset] = append(hashes[offset], sum[:])
		}
		require(block.long() == 0, "a content record's end")
	})
	return hashes
}
