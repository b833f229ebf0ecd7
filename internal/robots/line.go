package robots

import (
	"iter"
	"strings"
)

// field is what a line of robots.txt sets.
type field int

const (
	blank      field = iota // an empty line or a comment
	unreadable              // text that is not a field and its value
	other                   // Sitemap and the like, which belong to no group
	userAgent
	allow
	disallow
	crawlDelay
)

// spellings are the starts of the field names that Google's parser knows, misspellings included.
var spellings = []struct {
	start string
	field field
}{
	{"user-agent", userAgent}, {"useragent", userAgent}, {"user agent", userAgent},
	{"allow", allow},
	{"disallow", disallow}, {"dissallow", disallow}, {"dissalow", disallow},
	{"disalow", disallow}, {"diasllow", disallow}, {"disallaw", disallow},
	{"crawl-delay", crawlDelay},
}

const whitespace = " \t\v\f"

type line struct {
	number int
	text   string // as written, with its line ending
	field  field
	value  string
	// startsGroup marks the first of a run of User-agent lines. Only a rule ends such a run.
	startsGroup bool
}

// lines yields the lines of text, which may end in LF, CRLF or CR (RFC 9309, section 2.2).
func lines(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		inRun := false
		for number, rest := 1, text; rest != ""; number++ {
			end := len(rest)
			if i := strings.IndexAny(rest, "\r\n"); i >= 0 {
				end = i + 1
				if strings.HasPrefix(rest[i:], "\r\n") {
					end++
				}
			}
			l := line{number: number, text: rest[:end]}
			l.field, l.value = readField(l.text)
			switch l.field {
			case userAgent:
				l.startsGroup, inRun = !inRun, true
			case allow, disallow:
				inRun = false
			default:
			}
			if !yield(l) {
				return
			}
			rest = rest[end:]
		}
	}
}

func readField(text string) (field, string) {
	text, _, _ = strings.Cut(text, "#")
	if text = strings.Trim(text, whitespace+"\r\n"); text == "" {
		return blank, ""
	}
	name, value, found := strings.Cut(text, ":")
	if !found {
		words := strings.Fields(text)
		if len(words) != 2 {
			return unreadable, ""
		}
		name, value = words[0], words[1] // Two words can only be a field without its colon.
	}
	for _, s := range spellings {
		if len(name) >= len(s.start) && strings.EqualFold(name[:len(s.start)], s.start) {
			return s.field, strings.Trim(value, whitespace)
		}
	}
	if !found || Key(name) == "" {
		return unreadable, ""
	}
	return other, ""
}
