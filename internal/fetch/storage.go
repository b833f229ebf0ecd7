package fetch

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/stall"
)

// Storage is the part of Caddy's storage that the cache needs. A call that ignores its context and
// hangs is left behind, and is not repeated for that key until it has returned.
type Storage interface {
	// Load gives fs.ErrNotExist for a key that was never stored.
	Load(ctx context.Context, key string) ([]byte, error)
	Store(ctx context.Context, key string, value []byte) error
}

const (
	storedVersion = 1
	// loadTimeout is short because a request may be waiting, and a fetch can replace the stored copy.
	loadTimeout = time.Second
	// The most calls to storage that are under way at once, those that hang included.
	maxLoads, maxStores = 128, 32
)

// stored is the format in storage, one document to a key. Later versions must still read it.
type stored struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// SHA256 is of the body. Without it, a damaged key would be revalidated by its ETag for ever.
	SHA256 string `json:"sha256"`
	response
}

func (e *entry[T]) isStored(f *Fetcher) bool {
	return f.storage != nil && e.kind.Stored && !e.isFile() && (e.pool == nil || !e.pool.kind.Untrusted)
}

func (e *entry[T]) storageKey(f *Fetcher) string {
	policy := "any"
	if e.pool != nil {
		policy = f.policy
	}
	return "web_bot_auth/" + e.kind.Noun + "/" + checksum([]byte(policy+" "+e.source)) + ".json"
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// restore returns the previous state with the stored copy, if there is one to trust. That copy is due
// for a refresh at once.
func (e *entry[T]) restore(f *Fetcher, previous *state[T]) *state[T] {
	key, next := e.storageKey(f), *previous
	data, err := stall.Call(f.cache.loads, key, min(loadTimeout, f.timeout), func(ctx context.Context) ([]byte, error) {
		return f.storage.Load(ctx, key)
	})
	switch {
	case errors.Is(err, fs.ErrNotExist):
		next.notStored = true
		return &next
	case err == nil:
		next.value, next.response, err = e.decode(data)
		next.notStored, next.due = err != nil, time.Time{}
	}
	if err != nil {
		e.logStorageProblem(f, "ignoring the stored copy of a "+e.kind.Noun, err)
	}
	return &next
}

func (e *entry[T]) decode(data []byte) (*T, response, error) {
	var s stored
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, response{}, err
	}
	if s.Version != storedVersion {
		return nil, response{}, fmt.Errorf("format version %d is unknown", s.Version)
	}
	if s.URL != e.source || s.SHA256 != checksum(s.Body) {
		return nil, response{}, errors.New("the entry is damaged")
	}
	if time.Until(s.Fetched) > time.Hour || s.FreshUntil.Sub(s.Fetched) > e.kind.freshnessLimits().most+time.Second {
		return nil, response{}, errors.New("the entry's dates are impossible")
	}
	value, err := e.kind.Parse(s.Body)
	if err != nil {
		return nil, response{}, err
	}
	return value, s.response, nil
}

func (e *entry[T]) save(f *Fetcher) {
	e.saving.Lock() // and only then read the state, so that an older one never lands last
	defer e.saving.Unlock()
	key, r := e.storageKey(f), e.state.Load().response
	_, err := stall.Call(f.cache.stores, key, f.timeout, func(ctx context.Context) (struct{}, error) {
		data, err := json.Marshal(stored{storedVersion, e.source, checksum(r.Body), r})
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, f.storage.Store(ctx, key, data)
	})
	if err != nil {
		e.logStorageProblem(f, "cannot store a "+e.kind.Noun+", so it will not survive a restart", err)
	}
}

func (e *entry[T]) logStorageProblem(f *Fetcher, message string, err error) {
	f.storageProblem.Do(func() {
		f.logger.Warn(message, "url", Redact(e.source), "error", hideSecrets(err.Error(), e.source))
	})
}
