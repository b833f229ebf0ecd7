package edtable

import (
	"crypto/ed25519"
	"crypto/fips140"
	"sync/atomic"
	"time"
)

// MaxBytes bounds the memory of a [Cache]'s tables.
const MaxBytes = 45 << 20

// A Cache verifies signatures and keeps tables, [MaxBytes] at most, for the keys
// that keep verifying. The zero value is ready, and is safe for concurrent use.
// It starts no goroutines. A process should have only one.
type Cache struct {
	usage        usage
	hasBaseTable atomic.Bool
}

// Verify reports whether sig is key's signature of msg, exactly as [ed25519.Verify] does.
func (c *Cache) Verify(key *Key, msg, sig []byte) bool {
	if fips140.Enabled() {
		return ed25519.Verify(key.id[:], msg, sig)
	}
	return verify(key, c.usage.table(key), msg, sig)
}

// Credit counts a signature by key that the caller has accepted, and may build
// the key a table. Nothing else changes the cache, so neither a forgery nor a
// replay leaves a trace in it.
func (c *Cache) Credit(key *Key) {
	if fips140.Enabled() {
		return
	}
	if s := c.usage.count(key, time.Now()); s != nil {
		// Other requests carry on as before until both tables are ready.
		baseTable()
		c.hasBaseTable.Store(true)
		s.table.Store(newTable(&key.minusA, s.layout))
	}
}

// Bytes returns the size of the tables that busy keys have caused, the base point's large one included.
func (c *Cache) Bytes() int {
	n := c.usage.bytes()
	if c.hasBaseTable.Load() {
		n += baseLayout.bytes()
	}
	return n
}
