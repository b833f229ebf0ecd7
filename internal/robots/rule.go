package robots

import "strings"

// rule is an Allow or Disallow line, with its pattern respelled and split at each "*".
type rule struct {
	needs    fingerprint // of the parts
	rank     int         // among the rules that match, the highest decides
	prefix   string      // what comes before the first "*"
	parts    []string    // what follows each "*"
	anchored bool        // the pattern ends in "$"
	allows   bool
	scope    Scope // the narrowest in which the rule counts
	// resolvedOnly keeps the rule from matching a target as it arrived.
	resolvedOnly bool
	text         string
}

func newRule(text string, allows bool, pattern string) rule {
	r := rule{text: text, allows: allows}
	pattern, r.anchored = strings.CutSuffix(pattern, "$")
	parts := strings.Split(pattern, "*")
	length := len(parts) - 1
	for i := range parts {
		parts[i] = respell(parts[i], decodedInURL)
		length += len(parts[i])
	}
	if r.anchored {
		length++
	}
	// The longest pattern decides, and Allow wins a tie (RFC 9309, section 2.2.2).
	if r.rank = 2 * length; allows {
		r.rank++
	}
	r.prefix, r.parts = parts[0], parts[1:]
	for _, part := range r.parts {
		r.needs.add(part)
	}
	return r
}

func (r *rule) forbids() bool { return r != nil && !r.allows }

// outranks reports whether r decides if both match. Any rule outranks nil.
func (r *rule) outranks(other *rule) bool { return other == nil || r.rank > other.rank }

// matchesRest reports whether the rule matches what follows its prefix in a target. Taking each
// part at its first place is never wrong, so nothing is tried twice. It adds the bytes that it
// searches to work.
func (r *rule) matchesRest(rest string, work *int) bool {
	const partCost = 8 // Starting a search takes about as long as searching this many bytes.
	*work += len(rest) + partCost*len(r.parts)
	for i, part := range r.parts {
		if r.anchored && i == len(r.parts)-1 {
			return strings.HasSuffix(rest, part)
		}
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			return false
		}
	}
	return true
}

// fingerprint is a Bloom filter of the bytes and the pairs of bytes in some text. It rules out
// nearly every wildcard rule that does not match, without a search.
type fingerprint struct {
	bytes uint64
	pairs [4]uint64
}

func (f *fingerprint) add(text string) {
	for i := range len(text) {
		f.bytes |= 1 << (text[i] % 64)
		if i > 0 {
			hash := text[i-1]*37 + text[i]
			f.pairs[hash/64] |= 1 << (hash % 64)
		}
	}
}

func (f *fingerprint) covers(part *fingerprint) bool {
	return part.bytes&^f.bytes == 0 &&
		part.pairs[0]&^f.pairs[0]|part.pairs[1]&^f.pairs[1]|part.pairs[2]&^f.pairs[2]|part.pairs[3]&^f.pairs[3] == 0
}
