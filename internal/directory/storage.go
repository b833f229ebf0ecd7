package directory

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// Storage is the part of Caddy's storage that the cache needs.
type Storage interface {
	// Load gives fs.ErrNotExist for a key that was never stored.
	Load(ctx context.Context, key string) ([]byte, error)
	Store(ctx context.Context, key string, value []byte) error
}

const (
	storedVersion = 1
	// loadTimeout is short because a request may be waiting, and a fetch can replace the stored copy.
	loadTimeout = time.Second
)

// stored is the format in storage, one document to a key. Later versions must still read it.
type stored struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// SHA256 is of the body. Without it, a damaged key would be revalidated by its ETag for ever.
	SHA256 string `json:"sha256"`
	response
}

// storageKey is empty for a document that is not stored.
func (d *Document[T]) storageKey(f *Fetcher) string {
	if f.storage == nil || !agents.IsURL(d.source) || (d.pool != nil && d.pool.discovery != nil) {
		return ""
	}
	policy := "any"
	if d.pool != nil {
		policy = f.policy
	}
	return "web_bot_auth/" + d.format.noun + "/" + checksum([]byte(policy+" "+d.source)) + ".json"
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// restore returns the stored state, due for a refresh at once, or nil if there is none to trust.
func (d *Document[T]) restore(f *Fetcher) *state[T] {
	key := d.storageKey(f)
	if key == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	data, err := f.storage.Load(ctx, key)
	var s *state[T]
	if err == nil {
		s, err = d.decode(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.storageProblem.Do(func() {
			f.logger.Warn("ignoring the stored copy of a "+d.format.noun, zap.String("url", d.source), zap.Error(err))
		})
	}
	return s
}

func (d *Document[T]) decode(data []byte) (*state[T], error) {
	var entry stored
	if err := json.Unmarshal(data, &entry); err != nil {
		return nil, err
	}
	if entry.Version != storedVersion {
		return nil, fmt.Errorf("format version %d is unknown", entry.Version)
	}
	if entry.URL != d.source || entry.SHA256 != checksum(entry.Body) {
		return nil, errors.New("the entry is damaged")
	}
	if time.Until(entry.Fetched) > time.Hour || entry.FreshUntil.Sub(entry.Fetched) > maxFreshness+time.Second {
		return nil, errors.New("the entry's dates are impossible")
	}
	value, err := d.format.parse(entry.Body)
	if err != nil {
		return nil, err
	}
	entry.restored = true
	return &state[T]{value: value, response: entry.response}, nil
}

func (d *Document[T]) save(f *Fetcher) {
	key := d.storageKey(f)
	if key == "" {
		return
	}
	d.saving.Lock() // and only then read the state, so that an older one never lands last
	defer d.saving.Unlock()
	r := d.state.Load().response
	data, err := json.Marshal(stored{storedVersion, d.source, checksum(r.Body), r})
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
		defer cancel()
		err = f.storage.Store(ctx, key, data)
	}
	if err != nil {
		f.storageProblem.Do(func() {
			f.logger.Warn("cannot store a "+d.format.noun+", so it will not survive a restart", zap.String("url", d.source), zap.Error(err))
		})
	}
}
