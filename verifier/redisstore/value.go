package redisstore

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// A nonce's value is 8 random bytes that tell one use from another. If the use earns grace, they
// are followed by the client's address in 16 bytes, and by the time of the use in milliseconds and
// the signature's expiry in seconds, each in 8 bytes, big-endian. A value of any other length means
// only that the nonce is spent.
const (
	graceValueBytes = 8 + 16 + 8 + 8
	spent           = "1"
)

func newValue(use *replay.Use) string {
	value := binary.BigEndian.AppendUint64(make([]byte, 0, graceValueBytes), rand.Uint64())
	if first, ok := use.First(); ok {
		value = append(value, first.Client[:]...)
		value = binary.BigEndian.AppendUint64(value, uint64(first.At))
		value = binary.BigEndian.AppendUint64(value, uint64(first.Expires))
	}
	return string(value)
}

// allows reports whether use is a repeat, within the grace, of the use that wrote value.
func allows(value string, use *replay.Use) bool {
	if len(value) != graceValueBytes {
		return false
	}
	b := []byte(value)
	first := replay.FirstUse{
		Client:  [16]byte(b[8:]),
		At:      int64(binary.BigEndian.Uint64(b[24:])),
		Expires: int64(binary.BigEndian.Uint64(b[32:])),
	}
	return first.Allows(use)
}
