package robots

import (
	"math"
	"path"
	"strings"
)

// maxWork is how many bytes of a target the wildcard rules may search in all, such as a thousand
// rules that each nearly match a target of 2 KiB. Past it, the target is refused.
const maxWork = 2 << 20

var tooCostly = &rule{rank: math.MaxInt, text: "robots.txt has too many wildcard rules for a path this long"}

// Policy is the rules of all the groups that name one token. A nil Policy allows everything.
type Policy struct{ groups []*group }

// Scope says which names of a resource a rule binds.
type Scope int

const (
	// SameURL binds each spelling of a URL: "//a", "/x/../a" and "/%61" are all "/a".
	SameURL Scope = iota
	// SameFile also binds the other URLs for which a file server sends the same file: "/a.pdf?x" and
	// "/a.pdf/" are "/a.pdf", and "/a/" is "/a/index.html". An application may serve different pages
	// at those, and robots.txt allows them, so this scope is not for search engines.
	SameFile
)

// Forbids returns the rule that disallows a request's target, as it arrived or as a server will
// resolve it, such as "Disallow: /private/". It returns "" if the target is allowed.
func (p *Policy) Forbids(target string, scope Scope) string {
	if p == nil {
		return ""
	}
	m := matcher{groups: p.groups, scope: scope}
	if r := m.decide(respell(originForm(target), decodedInURL)); r.forbids() {
		return r.text
	}
	return ""
}

// matcher matches the spellings of one target.
type matcher struct {
	groups   []*group
	scope    Scope
	resolved bool // the spelling at hand is not the one that arrived
	work     int
}

func (m *matcher) decide(target string) *rule {
	best := m.match(target)
	if best.forbids() {
		return best
	}
	m.resolved = true
	arrived, query := cutQuery(target)
	resolved := resolve(arrived)
	if resolved != arrived {
		if best = m.match(resolved + query); best.forbids() {
			return best
		}
	}
	if m.scope == SameFile {
		return m.sameFile(resolved, query, best)
	}
	return best
}

// sameFile returns the Disallow for a path without its query or final slash, if a file server would
// ignore those. Otherwise it returns allowed, the rule that decided for the whole target.
func (m *matcher) sameFile(urlPath, query string, allowed *rule) *rule {
	file := urlPath
	if trimmed := strings.TrimSuffix(urlPath, "/"); path.Ext(trimmed) != "" {
		file = trimmed
	}
	if query == "" && file == urlPath {
		return allowed
	}
	isStatic := strings.HasSuffix(file, "/") || path.Ext(file) != ""
	// "Allow: /*.css" matches "/private/a?.css", but unlike "Allow: /*?page=" it is not about queries.
	isAccident := query != "" && allowed != nil && len(allowed.parts) > 0 && !strings.ContainsAny(allowed.text, "?&=")
	if !isStatic && !isAccident {
		return allowed
	}
	if r := m.match(file); r.forbids() && (r.outranks(allowed) || isAccident) {
		return r
	}
	return allowed
}

// match returns the rule of the highest rank that matches target, or nil.
func (m *matcher) match(target string) (best *rule) {
	var has fingerprint
	for _, g := range m.groups {
		for b := g.find(target); b != nil; b = b.parent {
			rest := target[len(b.prefix):]
			for i := range b.rules {
				r := &b.rules[i]
				if !r.outranks(best) {
					break
				}
				if r.scope > m.scope || r.resolvedOnly && !m.resolved {
					continue
				}
				if len(r.parts) == 0 {
					if !r.anchored || rest == "" {
						best = r
					}
					continue
				}
				if has.bytes == 0 {
					has.add(target)
				}
				if has.covers(&r.needs) && r.matchesRest(rest, &m.work) {
					best = r
				}
				if m.work > maxWork {
					return tooCostly
				}
			}
		}
	}
	return best
}
