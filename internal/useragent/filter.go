package useragent

import (
	"encoding/binary"
	"math/bits"
)

const slotBits = 11

// A filter has a slot for each hash of a word's first three bytes. A slot holds a place in
// Index.lengths, or 0 if no token starts that way, which rules out nearly every word of a browser's header.
type filter [1 << slotBits]uint16

func (f *filter) slot(word string) *uint16 {
	return &f[hash(uint32(word[2])<<16|uint32(word[1])<<8|uint32(word[0]))]
}

// skip returns the start of the next word that may be a token and whose separator is at or after
// from, or else the header's length. Every browser's request pays for it, so it reads eight bytes at a time.
func (f *filter) skip(header string, from int) int {
	// A window holds eight bytes, and the start of a word after the last of them.
	const window = 8 + 4
	text := []byte(header)
	for ; from+window <= len(text); from += 8 {
		w := (*[window]byte)(text[from : from+window])
		for found := separators(binary.LittleEndian.Uint64(w[:])); found != 0; found &= found - 1 {
			i := bits.TrailingZeros64(found)>>3&7 + 1
			if f[hash(binary.LittleEndian.Uint32(w[i:i+4]))] != 0 {
				return from + i
			}
		}
	}
	for ; from+minToken < len(header); from++ {
		if c := header[from]; c == ' ' || c == '(' || c == ';' {
			return from + 1
		}
	}
	return len(header)
}

// hash mixes the three low bytes of head, whatever their letter case.
func hash(head uint32) uint32 {
	const mix = 0x9e3779 << 8 // The shift drops the fourth byte.
	return (head | 0x202020) * mix >> (32 - slotBits)
}

// separators sets the top bit of each of eight bytes that is a space, "(" or ";". A space and "("
// differ only in the bit 0x08.
func separators(block uint64) uint64 {
	const each, low = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	a, b := block&^(0x08*each)^(' '*each), block^(';'*each)
	return ^((a&low+low|a)&(b&low+low|b) | low)
}
