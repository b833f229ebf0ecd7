package useragent

import (
	"iter"
	"maps"
	"math/bits"
	"slices"
	"strings"
)

// An Index finds any of a set of tokens in a header, in time that is linear in the header's length
// and does not depend on the number of tokens. It is safe for concurrent use, and nil is empty.
type Index[T any] struct {
	filter  filter
	lengths []lengths
	entries map[string]entry[T]
}

// lengths has bit n-1 set for each token of n bytes that hashes to one slot.
type lengths struct {
	all, prefixes uint64
	// endings has the bit of each such token's last byte, which rules out most other words.
	endings uint32
}

// endingBit is the same for both cases of a letter.
func endingBit(c byte) uint32 { return 1 << (c & 31) }

type entry[T any] struct {
	value T
	mark  string // "", "/" or "*"
}

// NewIndex indexes the tokens that pass [CheckToken]. Of tokens that clash, it keeps the one that sorts first.
func NewIndex[T any](tokens map[string]T) *Index[T] {
	x := &Index[T]{lengths: make([]lengths, 1), entries: make(map[string]entry[T], len(tokens))}
	for _, token := range slices.Sorted(maps.Keys(tokens)) {
		key := Key(token)
		if _, clash := x.entries[key]; clash || CheckToken(token) != nil {
			continue
		}
		mark := token[len(key):]
		x.entries[key] = entry[T]{tokens[token], mark}

		slot := x.filter.slot(key)
		if *slot == 0 {
			*slot = uint16(len(x.lengths))
			x.lengths = append(x.lengths, lengths{})
		}
		bit := uint64(1) << (len(key) - 1)
		x.lengths[*slot].all |= bit
		x.lengths[*slot].endings |= endingBit(key[len(key)-1])
		if mark == "*" {
			x.lengths[*slot].prefixes |= bit
		}
	}
	return x
}

// Find returns the value of the first token in the header, and of the longest if several start there.
func (x *Index[T]) Find(userAgent string) (value T, ok bool) {
	value, end := x.next(userAgent, 0)
	return value, end > 0
}

// All yields the value of each token in the header, in order. Tokens do not overlap.
func (x *Index[T]) All(userAgent string) iter.Seq[T] {
	return func(yield func(T) bool) {
		value, end := x.next(userAgent, 0)
		for end > 0 && yield(value) {
			value, end = x.next(userAgent, end)
		}
	}
}

// next returns the first token that starts at or after from, and where it ends. The end is 0 if there is none.
func (x *Index[T]) next(header string, from int) (value T, end int) {
	if x == nil || len(header) < minToken {
		return value, 0
	}
	if from == 0 {
		if value, end = x.match(header, 0); end > 0 {
			return value, end
		}
	}
	for start := x.filter.skip(header, from); start+minToken <= len(header); start = x.filter.skip(header, start) {
		if value, end = x.match(header, start); end > 0 {
			return value, end
		}
	}
	return value, 0
}

// match returns the longest token at start, and where it ends. The end is 0 if there is none.
func (x *Index[T]) match(header string, start int) (value T, end int) {
	text := header[start:]
	possible := x.lengths[*x.filter.slot(text)]
	for left := possible.all; left != 0; {
		n := bits.Len64(left)
		bit := uint64(1) << (n - 1)
		left &^= bit
		if n > len(text) || possible.endings&endingBit(text[n-1]) == 0 {
			continue
		}
		whole := n == len(text) || endsToken(text[n])
		if !whole && possible.prefixes&bit == 0 {
			continue
		}
		found, ok := x.lookup(text[:n])
		if !ok || found.mark == "" && !whole || found.mark == "/" && !strings.HasPrefix(text[n:], "/") {
			continue
		}
		if endsInLike(header[:start]) {
			break
		}
		return found.value, start + n
	}
	return value, 0
}

func (x *Index[T]) lookup(word string) (entry[T], bool) {
	var key [maxToken]byte
	for i := range len(word) {
		key[i] = word[i]
		if 'A' <= word[i] && word[i] <= 'Z' {
			key[i] += 'a' - 'A'
		}
	}
	found, ok := x.entries[string(key[:len(word)])]
	return found, ok
}

func endsToken(c byte) bool {
	return c == '/' || c == ' ' || c == ';' || c == ')' || c == '(' || c == ',' || c == '+'
}

// endsInLike reports whether the last word of text is "like", as in "TelegramBot (like TwitterBot)".
func endsInLike(text string) bool {
	text = strings.TrimRight(text, " ")
	start := len(text) - len("like")
	return start >= 0 && strings.EqualFold(text[start:], "like") && (start == 0 || endsToken(text[start-1]))
}
