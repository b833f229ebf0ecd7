package replay

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rogpeppe/go-internal/lockedfile"
)

// file remembers which file a store last loaded or saved, so that it is not read twice.
type file struct {
	mu   sync.Mutex // held throughout Load and Save
	last fs.FileInfo
	err  error // what was wrong with its content
}

func (f *file) unchanged(info fs.FileInfo) bool {
	return f.last != nil && os.SameFile(f.last, info) && f.last.ModTime().Equal(info.ModTime()) && f.last.Size() == info.Size()
}

// Load adds the nonces in a file that [Memory.Save] wrote to those already held, even past the
// store's limits. They earn no grace. A missing file is no error, and a damaged one changes nothing.
// A file that is unchanged since this store loaded or saved it is not read, so Load may be called
// often, to pick up what a process that stopped later has saved.
func (m *Memory) Load(path string) error {
	m.file.mu.Lock()
	defer m.file.mu.Unlock()
	return m.load(path)
}

func (m *Memory) load(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case m.file.unchanged(info):
		return m.file.err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	saved, err := decode(data)
	if err != nil {
		m.file.last, m.file.err = info, fmt.Errorf("%s: %w", path, err)
		return m.file.err
	}
	m.merge(saved, time.Now())
	m.file.last, m.file.err = info, nil
	return nil
}

// merge adds the live nonces of a snapshot, and takes over what it had forgotten.
func (m *Memory) merge(saved *snapshot, now time.Time) {
	raise(&m.savedSkew, int64(saved.skew))
	cutoff, forgotten := m.cutoff(now), saved.forgotten
	for _, n := range saved.nonces {
		if n.expires < cutoff {
			forgotten = max(forgotten, n.expires)
			continue
		}
		s, share := m.shard(n.nonce), saved.shares[n.share]
		s.mu.Lock()
		if n.expires > s.nonces[n.nonce].expires {
			id := m.shares.id(share)
			m.shares.force(id, share.Name)
			s.put(n.nonce, entry{n.expires, id}, &m.shares)
		}
		s.mu.Unlock()
	}
	for i := range m.shards {
		s := &m.shards[i]
		s.mu.Lock()
		s.forgotten = max(s.forgotten, forgotten)
		s.mu.Unlock()
	}
}

// Save writes the nonces to a file on a local disk, which only its owner may read, and creates the
// folder if need be. The file is replaced in one step. Processes that share it take turns, by a lock
// on path + ".lock", and each first loads what the others have saved. A damaged file is replaced, but
// one in an unknown format is an error and stays as it is.
func (m *Memory) Save(path string) error {
	m.file.mu.Lock()
	defer m.file.mu.Unlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock, err := lockedfile.OpenFile(path+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := m.load(path); err != nil && !errors.Is(err, errDamaged) {
		return err
	}
	if err := replaceFile(path, m.snapshot().encode); err != nil {
		return err
	}
	info, err := os.Stat(path)
	m.file.last, m.file.err = info, nil
	return err
}

func (m *Memory) snapshot() *snapshot {
	saved := &snapshot{skew: clamp(m.largestSkew()), nonces: make([]savedNonce, 0, m.Len())}
	index := map[shareID]uint32{}
	for i := range m.shards {
		s := &m.shards[i]
		s.mu.Lock()
		saved.forgotten = max(saved.forgotten, s.forgotten)
		for nonce, e := range s.nonces {
			if _, ok := index[e.share]; !ok {
				index[e.share] = uint32(len(saved.shares))
				saved.shares = append(saved.shares, Share{e.share.class(), m.shares.quota.Name(e.share)})
			}
			saved.nonces = append(saved.nonces, savedNonce{nonce, e.expires, index[e.share]})
		}
		s.mu.Unlock()
	}
	return saved
}

// replaceFile leaves either the old content or all of the new. The caller holds the lock, so the
// temporary name is its own, and what a crash left under that name does not pile up.
func replaceFile(path string, write func(io.Writer) error) error {
	temporary := path + ".new"
	_ = os.Remove(temporary) // if this fails, so does the next line
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temporary)
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
