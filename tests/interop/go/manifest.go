package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

type state struct {
	Link     string
	TreeSize int64 `json:"tree_size"`
	Frontier []string
}

func (s state) is(link tlog.Hash, t *tree) bool {
	return s.Link == hex.EncodeToString(link[:]) && s.TreeSize == t.size && slices.Equal(s.Frontier, t.frontier())
}

type object struct{ Key, Sha256 string }

type manifest struct {
	Format int
	Log    struct {
		ClusterID             string `json:"cluster_id"`
		TopicID               string `json:"topic_id"`
		Topic                 string
		Partition, Generation int64
	}
	Sequence    int64
	Previous    *struct{ Sha256 string }
	Restart     *struct{ Reason string }
	SealedAt    time.Time `json:"sealed_at"`
	Offsets     struct{ Start, End, Undelivered, Lost int64 }
	RecordCount int64 `json:"record_count"`
	Start, End  state
	Segment     *object
	Schemas     []struct {
		object
		Prefix string
	}
	Content       string
	ContentObject *contentObject `json:"content_object"`
	Checkpoint    string

	fileHash string
	lastLink tlog.Hash
}

func hash(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

func (a *archive) read(o object) []byte {
	require(filepath.IsLocal(o.Key), "an object's key")
	data := must(os.ReadFile(filepath.Join(a.folder, o.Key)))
	require(hash(data) == o.Sha256, "the hash of "+o.Key)
	return data
}

func (a *archive) checkManifest(key string, before *manifest) *manifest {
	place = key
	data := must(os.ReadFile(filepath.Join(a.folder, key)))
	m := &manifest{fileHash: hash(data)}
	require(json.Unmarshal(data, m) == nil && (m.Format == 2 || m.Format == 1 && m.ContentObject == nil), "its JSON or format")
	ending := `,"checkpoint":"` + strings.ReplaceAll(m.Checkpoint, "\n", `\n`) + "\"}\n"
	body, found := bytes.CutSuffix(data, []byte(ending))
	require(found, "its ending")
	text := a.keys.validAt(m.SealedAt).open(m.Checkpoint)
	log, offsets := m.Log, m.Offsets
	require(key == fmt.Sprintf("manifests/%s/%05d/%012d.json", log.Topic, log.Partition, m.Sequence), "its key")
	origin := fmt.Sprintf("sealtrail/%s/%s/%s/%d/%d", log.ClusterID, log.Topic, log.TopicID, log.Partition, log.Generation)

	if before == nil {
		require(m.Sequence == 0 && m.Previous == nil && offsets.Start == 0, "being the first")
	} else {
		follows := m.Sequence == before.Sequence+1 && m.Previous != nil && m.Previous.Sha256 == before.fileHash
		require(follows && m.Format == before.Format, "the manifest before it")
		rereads := m.Restart != nil && (m.Restart.Reason == "truncated" || m.Restart.Reason == "recreated")
		require(rereads || offsets.Start == before.Offsets.End, "its first offset")
		require(m.Restart == nil && log == before.Log || m.Restart != nil && log.Generation > before.Log.Generation, "its log")
		m.lastLink = before.lastLink
	}
	require(offsets.End-offsets.Start == m.RecordCount+offsets.Undelivered+offsets.Lost, "its offsets")
	if before == nil || m.Restart != nil {
		a.trees[origin], m.lastLink = &tree{}, sha256.Sum256([]byte("\x02"+origin))
	}

	t := a.trees[origin]
	require(m.Start.is(m.lastLink, t), "its start")
	var records []record
	if m.Segment != nil {
		records = checkSegment(a.read(*m.Segment), m, t)
	}
	if m.Format == 2 {
		a.checkContent(m, records)
	}
	if m.Content == "control" && len(a.excisions.unsealed) > 0 {
		a.findActs(m, records)
	}
	require(m.End.is(m.lastLink, t) && t.size-m.Start.TreeSize == m.RecordCount, "its end")
	expected := fmt.Sprintf("%s\n%d\n%s\nmanifest %d %s\n", origin, t.size, t.root(t.size), m.Sequence, hash(body))
	require(text == expected, "its checkpoint")
	for _, schema := range m.Schemas {
		if schema.Key != "" {
			a.read(schema.object)
		}
	}
	a.checkpoints[text] = true
	a.records += m.RecordCount
	return m
}
