package robots

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// group holds the rules that follow one run of User-agent lines.
type group struct {
	written []string // the rules in the file's order
	rules   []rule
	buckets []bucket // sorted by prefix
}

// bucket holds the rules with one prefix, from the highest rank down.
type bucket struct {
	prefix string
	rules  []rule
	parent *bucket // the one with the longest prefix that starts this one's
}

func (g *group) add(allows bool, pattern string) {
	if allows {
		g.addAllow(pattern)
	} else {
		g.addDisallow(pattern)
	}
}

func (g *group) addAllow(pattern string) {
	text := "Allow: " + pattern
	r := newRule(text, true, pattern)
	g.written, g.rules = append(g.written, text), append(g.rules, r)

	// As in Google's parser, to allow an index page is to allow its folder's own URL.
	if i := strings.LastIndexByte(pattern, '/'); i >= 0 && strings.HasPrefix(pattern[i:], "/index.htm") {
		g.rules = append(g.rules, newRule(text, true, pattern[:i]+"/$"))
	}
	// A target that is allowed in so many words must still be allowed once it is resolved.
	urlPath, query := cutQuery(pattern)
	if strings.Contains(urlPath, "%") || strings.Contains(urlPath, "//") {
		parts := strings.Split(strings.TrimSuffix(urlPath, "$"), "*")
		for i, part := range parts {
			parts[i] = strings.ReplaceAll(respell(part, decodedInPath), "//", "/")
		}
		if strings.HasSuffix(urlPath, "$") {
			query = "$" + query
		}
		resolved := newRule(text, true, strings.Join(parts, "*")+query)
		resolved.rank, resolved.resolvedOnly = r.rank, true
		g.rules = append(g.rules, resolved)
	}
}

func (g *group) addDisallow(pattern string) {
	text := "Disallow: " + pattern
	r := newRule(text, false, pattern)
	g.written, g.rules = append(g.written, text), append(g.rules, r)

	for _, alias := range indexAliases(&r) {
		same := newRule(text, false, alias+"$")
		same.rank, same.scope = min(same.rank, r.rank), SameFile
		g.rules = append(g.rules, same)
	}
	// "/a%3Ab" names the same file as "/a:b". An escape after a wildcard is different: "/*%2C" is
	// written to keep crawlers off one spelling, so that they use the other.
	end := strings.IndexAny(pattern+"?", "*?$")
	if name := respell(pattern[:end], decodedInName); name != respell(pattern[:end], decodedInURL) {
		g.rules = append(g.rules, newRule(text, false, name+pattern[end:]))
	}
}

// indexAliases returns the index pages of the folder that a rule names, or the folder of the index
// page. Sites disallow "/index.html" and "/*/index.html" to keep crawlers off duplicates, and mean no
// harm to the folders' own URLs, so those have none.
func indexAliases(r *rule) []string {
	const page, text = "index.html", "index.txt" // the defaults of Caddy's file_server
	switch folder, name := path.Split(r.prefix); {
	case len(r.parts) > 0:
	case name == "" && r.anchored:
		return []string{folder + page, folder + text}
	case (name == page || name == text) && folder != "/":
		return []string{folder}
	}
	return nil
}

// index sorts the rules into buckets, once all have been added.
func (g *group) index() {
	slices.SortStableFunc(g.rules, func(a, b rule) int {
		return cmp.Or(strings.Compare(a.prefix, b.prefix), b.rank-a.rank)
	})
	start := 0
	for i, r := range g.rules {
		if i+1 == len(g.rules) || g.rules[i+1].prefix != r.prefix {
			g.buckets = append(g.buckets, bucket{prefix: r.prefix, rules: g.rules[start : i+1]})
			start = i + 1
		}
	}
	for i := 1; i < len(g.buckets); i++ {
		g.buckets[i].parent = g.buckets[i-1].ancestorOf(g.buckets[i].prefix)
	}
}

// find returns the bucket with the longest prefix that starts target. Its parents are the others
// that do.
func (g *group) find(target string) *bucket {
	i, found := slices.BinarySearchFunc(g.buckets, target, func(b bucket, target string) int {
		return strings.Compare(b.prefix, target)
	})
	switch {
	case found:
		return &g.buckets[i]
	case i == 0:
		return nil
	}
	return g.buckets[i-1].ancestorOf(target)
}

// ancestorOf returns the first of b and its parents whose prefix starts text.
func (b *bucket) ancestorOf(text string) *bucket {
	for b != nil && !strings.HasPrefix(text, b.prefix) {
		b = b.parent
	}
	return b
}
