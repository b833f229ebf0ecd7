// Package robots reads robots.txt (RFC 9309) and says which of its rules forbids a request.
//
// It is as lenient as Google's parser, except that product tokens may hold digits, dots and spaces.
// [Parse] a file once, pick a client's [Policy] from it, and ask that about each target.
package robots

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
)

const (
	// MaxBytes is how much of a file is enforced. Crawlers read no more (RFC 9309, section 2.5).
	MaxBytes = 500 << 10

	byteOrderMark = "\xEF\xBB\xBF"
	maxReported   = 5 // how many skipped lines are described
)

// File is a parsed robots.txt. It never changes, so any number of sites may share it.
type File struct {
	text     string
	policies map[string]*Policy       // by Key
	senders  *useragent.Index[string] // finds the keys that count in a User-Agent
	reported []string
	skipped  int
}

// Parse reads a robots.txt. It skips the lines that it cannot read, and fails only for a body that
// is some other kind of file.
func Parse(body []byte) (*File, error) {
	f := &File{text: withoutByteOrderMark(string(body)), policies: map[string]*Policy{}}
	var groups []*group
	for l := range lines(enforcedPart(f.text)) {
		if l.startsGroup {
			groups = append(groups, &group{})
		}
		switch l.field {
		case userAgent:
			f.addAgent(l, groups[len(groups)-1])
		case allow, disallow:
			f.addRule(l, groups)
		case unreadable:
			f.skip(l, "is not a field and its value")
		default:
		}
	}
	if err := checkKind(f.text, len(groups) > 0); err != nil {
		return nil, err
	}
	for _, g := range groups {
		g.index()
	}
	f.senders = indexSenders(f.policies)
	if len(f.text) > MaxBytes {
		f.reported = append(f.reported, fmt.Sprintf("all after the first %d KiB, as crawlers read no more", MaxBytes>>10))
	}
	return f, nil
}

// withoutByteOrderMark also drops the start of one, as Google's parser does.
func withoutByteOrderMark(text string) string {
	n := 0
	for n < min(len(text), len(byteOrderMark)) && text[n] == byteOrderMark[n] {
		n++
	}
	return text[n:]
}

// enforcedPart returns the whole lines within MaxBytes, since half a rule would forbid too much. A
// text that just fills the limit may have been cut by its reader, before it lost a byte order mark.
func enforcedPart(text string) string {
	if len(text) < MaxBytes-len(byteOrderMark) {
		return text
	}
	text = text[:min(len(text), MaxBytes)]
	return text[:strings.LastIndexAny(text, "\r\n")+1]
}

// checkKind refuses what a server sends in the place of a robots.txt that it does not have.
func checkKind(text string, hasGroups bool) error {
	start := strings.TrimSpace(text)
	switch {
	case hasGroups && !isPage(start):
		return nil
	case strings.HasPrefix(start, "<"):
		return errors.New("this is an HTML page, not a robots.txt")
	case strings.HasPrefix(start, "{"):
		return errors.New("this is JSON or rich text, not a robots.txt; save it as plain text")
	case strings.Contains(text, "\x00"):
		return errors.New("this is binary data, not a robots.txt; save it as UTF-8 text")
	}
	return nil
}

// isPage reports whether text starts as a whole document does, which may well quote a robots.txt.
func isPage(text string) bool {
	start := strings.ToLower(text[:min(len(text), len("<!doctype"))])
	return start == "<!doctype" || strings.HasPrefix(start, "<html") || strings.HasPrefix(start, `{\rtf`)
}

func (f *File) addAgent(l line, g *group) {
	key := Key(l.value)
	if key == "" {
		f.skip(l, "names no bot")
		return
	}
	switch p := f.policies[key]; {
	case p == nil:
		f.policies[key] = &Policy{groups: []*group{g}}
	case p.groups[len(p.groups)-1] != g:
		p.groups = append(p.groups, g)
	}
}

func (f *File) addRule(l line, groups []*group) {
	switch {
	case len(groups) == 0:
		f.skip(l, "comes before any User-agent line")
	case l.value == "":
	case l.value[0] != '/' && l.value[0] != '*':
		f.skip(l, "has a path that does not start with / or *")
	default:
		groups[len(groups)-1].add(l.field == allow, l.value)
	}
}

func (f *File) skip(l line, why string) {
	if f.skipped++; f.skipped <= maxReported {
		f.reported = append(f.reported, fmt.Sprintf("line %d (%.60q) %s", l.number, strings.TrimSpace(l.text), why))
	}
}

// Skipped describes the first few lines that could not be read. It is empty if there were none.
func (f *File) Skipped() string {
	text := strings.Join(f.reported, "; ")
	if f.skipped > maxReported {
		text += fmt.Sprintf("; and %d more lines", f.skipped-maxReported)
	}
	return text
}
