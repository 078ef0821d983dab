// Checks a folder that holds a sealtrail archive, by the rules of docs/format.md.
//
//	go run . [-origin NAME -tsa-root PEM -witness KEY] FOLDER KEYRING [PIN_FILE]
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

var place = "arguments" // what is being checked, for the message

func require(holds bool, what any) {
	if !holds {
		fmt.Fprintf(os.Stderr, "%s: wrong: %v\n", place, what)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	require(err == nil, err)
	return value
}

type key struct {
	verifier note.Verifier
	bounds   map[string]time.Time
}

type keyring []key

func readKeyring(path string) (keys keyring) {
	for _, line := range strings.Split(string(must(os.ReadFile(path))), "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		bounds := map[string]time.Time{}
		for _, word := range words[1:] {
			name, moment, _ := strings.Cut(word, "=")
			if len(moment) == len(time.DateOnly) {
				moment += "T00:00:00Z"
			}
			bounds[name] = must(time.Parse(time.RFC3339, moment))
		}
		keys = append(keys, key{must(note.NewVerifier(words[0])), bounds})
	}
	return keys
}

func (keys keyring) validAt(moment time.Time) (valid keyring) {
	for _, key := range keys {
		until, ends := key.bounds["until"]
		if !moment.Before(key.bounds["from"]) && (!ends || moment.Before(until)) {
			valid = append(valid, key)
		}
	}
	return valid
}

// open returns the text of a note that one of the keys signed.
func (keys keyring) open(signed string) string {
	var verifiers []note.Verifier
	for _, key := range keys {
		verifiers = append(verifiers, key.verifier)
	}
	return must(note.Open([]byte(signed), note.VerifierList(verifiers...))).Text
}

// A tree holds all of one log's hashes, as tlog numbers them.
type tree struct {
	size   int64
	stored []tlog.Hash
}

func (t *tree) ReadHashes(indexes []int64) (hashes []tlog.Hash, _ error) {
	for _, index := range indexes {
		hashes = append(hashes, t.stored[index])
	}
	return hashes, nil
}

func (t *tree) add(link tlog.Hash) {
	t.stored = append(t.stored, must(tlog.StoredHashesForRecordHash(t.size, link, t))...)
	t.size++
}

func (t *tree) root(size int64) tlog.Hash {
	return must(tlog.TreeHash(size, t))
}

func (t *tree) frontier() []string {
	roots, covered := []string{}, int64(0)
	for level := 62; level >= 0; level-- {
		if t.size>>level&1 == 1 {
			roots = append(roots, fmt.Sprintf("%x", t.stored[tlog.StoredHashIndex(level, covered>>level)][:]))
			covered += 1 << level
		}
	}
	return roots
}

type archive struct {
	folder      string
	keys        keyring
	trees       map[string]*tree // by origin
	checkpoints map[string]bool  // the manifests' texts
	records     int64
	excisions   excisions
}

func (a *archive) checkPin(signed string) {
	text := a.keys.open(signed)
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	require(len(lines) == 3 || a.checkpoints[text], "the pinned manifest")
	var size int64
	must(fmt.Sscan(lines[1], &size))
	t := a.trees[lines[0]]
	require(t != nil && size <= t.size, "the pin's log or size")
	pinned := must(tlog.ParseHash(lines[2]))
	require(t.root(size) == pinned, "the pin's root")
	if size > 0 {
		proof := must(tlog.ProveTree(t.size, size, t))
		require(tlog.CheckTree(proof, t.size, t.root(t.size), size, pinned) == nil, "the tree's growth")
	}
}

func main() {
	flag.Parse()
	require(flag.NArg() == 2 || flag.NArg() == 3, "give FOLDER KEYRING [PIN_FILE]")
	a := archive{flag.Arg(0), readKeyring(flag.Arg(1)), map[string]*tree{}, map[string]bool{}, 0, readExcisions(flag.Arg(0))}
	partitions := must(filepath.Glob(filepath.Join(a.folder, "manifests", "*", "*")))
	for _, partition := range partitions {
		var before *manifest
		for _, path := range must(filepath.Glob(filepath.Join(partition, "*.json"))) {
			before = a.checkManifest(filepath.ToSlash(must(filepath.Rel(a.folder, path))), before)
		}
	}
	require(len(a.checkpoints) > 0, "there is no manifest")
	for sha256 := range a.excisions.unsealed {
		place = "excisions/" + sha256 + ".json"
		require(false, "no sealed act records it")
	}
	a.checkAnchors()
	var pins []string
	if flag.NArg() == 3 {
		place = flag.Arg(2)
		pins = regexp.MustCompile(`(?:.+\n)+\n(?:— .+\n)+`).FindAllString(string(must(os.ReadFile(place))), -1)
		require(len(pins) > 0, "there is no pin")
	}
	for _, pin := range pins {
		a.checkPin(pin)
	}
	fmt.Printf(`{"manifests":%d,"records":%d,"pins":%d}`+"\n", len(a.checkpoints), a.records, len(pins))
}
