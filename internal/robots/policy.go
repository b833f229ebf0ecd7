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

// indexNames are the files that Caddy's file_server serves for a folder by default.
var indexNames = []string{"index.html", "index.txt"}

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
	m := matcher{groups: p.groups}
	if r := m.decide(respell(originForm(target), decodedInURL), scope); r != nil && !r.allows {
		return r.text
	}
	return ""
}

// matcher matches the spellings of one target.
type matcher struct {
	groups   []*group
	resolved bool // the spelling at hand is not the one that arrived
	work     int
}

func (m *matcher) decide(target string, scope Scope) *rule {
	best := m.match(target)
	if best != nil && !best.allows {
		return best
	}
	m.resolved = true
	arrived, query := cutQuery(target)
	resolved := resolve(arrived)
	if resolved != arrived {
		if best = m.match(resolved + query); best != nil && !best.allows {
			return best
		}
	}
	if scope == SameFile {
		return m.sameFile(resolved, query, best)
	}
	return best
}

// sameFile returns a Disallow for another URL of the same file, if it outranks the rule that allows
// this URL.
func (m *matcher) sameFile(urlPath, query string, allowed *rule) *rule {
	forbids := func(r *rule) bool { return r != nil && !r.allows && r.outranks(allowed) }
	file := strings.TrimSuffix(urlPath, "/")
	if (query != "" || file != urlPath) && path.Ext(file) != "" {
		if r := m.match(file); forbids(r) {
			return r
		}
	}
	// Sites disallow "/index.html" and "/*/index.html" to keep crawlers off duplicates, and mean no
	// harm to the folders' own URLs. So only a rule that spells out the name counts from here on.
	if query != "" {
		if r := m.match(urlPath); forbids(r) && len(r.parts) == 0 && strings.HasSuffix(urlPath, "/") {
			return r
		}
	}
	folder, name := path.Split(file)
	for _, index := range indexNames {
		var r *rule
		switch {
		case name == index:
			r = m.match(folder)
		case file != urlPath && file != "":
			var buffer [128]byte
			r = m.match(string(append(append(buffer[:0], urlPath...), index...)))
		}
		if forbids(r) && len(r.parts) == 0 {
			return r
		}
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
				if r.resolvedOnly && !m.resolved {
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
