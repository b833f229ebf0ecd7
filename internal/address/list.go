package address

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/html"
)

// No bot needs a wider prefix than these. The widest that one is known to publish is an IPv4 /16.
const widestIPv4, widestIPv6 = 10, 24

// ParseFetched reads a list that a bot's operator publishes: JAFAR, alone or inside an HTML page, or
// text with an address or prefix first on each line. It skips the entries that cannot be read, that
// are private or that are too wide. A list with nothing usable is an error.
func ParseFetched(body []byte) (*Ranges, error) {
	entries, err := readList(body)
	if err != nil {
		return nil, err
	}
	var prefixes []netip.Prefix
	var skipped []entry
	for _, e := range entries {
		if e.err == nil {
			e.err = checkPublished(e.prefix)
		}
		if e.err != nil {
			skipped = append(skipped, e)
			continue
		}
		prefixes = append(prefixes, e.prefix)
	}
	if len(prefixes) == 0 {
		return nil, fmt.Errorf("the list has no usable address: %s", describe(skipped))
	}
	ranges := NewRanges(prefixes)
	ranges.skipped = describe(skipped)
	return ranges, nil
}

// ParseFile reads the site's own list, in the formats of [ParseFetched]. It keeps private and wide
// ranges, and an entry that cannot be read is an error.
func ParseFile(body []byte) (*Ranges, error) {
	entries, err := readList(body)
	if err != nil {
		return nil, err
	}
	var prefixes []netip.Prefix
	for _, e := range entries {
		if e.err != nil {
			return nil, errors.New(e.problem())
		}
		prefixes = append(prefixes, e.prefix)
	}
	return NewRanges(prefixes), nil
}

func checkPublished(prefix netip.Prefix) error {
	widest := widestIPv6
	if prefix.Addr().Is4() {
		widest = widestIPv4
	}
	if slices.ContainsFunc(PrivateRanges, func(p netip.Prefix) bool { return p.Bits() <= prefix.Bits() && p.Overlaps(prefix) }) {
		return fmt.Errorf("%s is private", prefix)
	}
	if prefix.Bits() < widest {
		return fmt.Errorf("%s is wider than /%d", prefix, widest)
	}
	if slices.ContainsFunc(PrivateRanges, prefix.Overlaps) {
		return fmt.Errorf("%s holds private addresses", prefix)
	}
	return nil
}

// An entry is one line or prefix object of a list.
type entry struct {
	noun   string // "line" or "entry"
	number int
	prefix netip.Prefix
	err    error
}

func (e entry) problem() string { return fmt.Sprintf("%s %d: %v", e.noun, e.number, e.err) }

// describe names the first few problems, and counts the rest.
func describe(skipped []entry) string {
	const shown = 3
	var problems []string
	for _, e := range skipped[:min(len(skipped), shown)] {
		problems = append(problems, e.problem())
	}
	if len(skipped) > shown {
		problems = append(problems, fmt.Sprintf("and %d more", len(skipped)-shown))
	}
	return strings.Join(problems, "; ")
}

// readList tells the format by its first character, since publishers' media types are unreliable.
func readList(body []byte) (entries []entry, err error) {
	text := visible(string(body))
	switch start := strings.TrimSpace(text); {
	case strings.HasPrefix(start, "{"), strings.HasPrefix(start, "["):
		entries, err = readJAFAR(text)
	case strings.HasPrefix(start, "<"):
		entries, err = readPage(text)
	default:
		entries, err = readLines(text)
	}
	if err == nil && len(entries) == 0 {
		return nil, errors.New("the list is empty")
	}
	return entries, err
}

// visible drops invisible characters such as U+200B, which Bing's list once had, and replaces
// no-break spaces, which come with text from web pages.
func visible(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r <= unicode.MaxASCII:
			return r
		case unicode.Is(unicode.Cf, r):
			return -1
		case unicode.IsSpace(r):
			return ' '
		}
		return r
	}, text)
}

// readJAFAR reads the format of draft-illyes-webbotauth-jafar. It also takes bare addresses, as Amazon sends them.
func readJAFAR(text string) ([]entry, error) {
	var list struct {
		Prefixes []json.RawMessage `json:"prefixes"`
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), &list)); ok {
		return nil, fmt.Errorf("line %d: bad JSON: %w", 1+strings.Count(text[:syntax.Offset], "\n"), syntax)
	}
	if list.Prefixes == nil {
		return nil, errors.New(`the JSON is not an address list: it has no "prefixes" array`)
	}
	entries := make([]entry, len(list.Prefixes))
	for i, object := range list.Prefixes {
		prefix, err := readPrefixObject(object)
		entries[i] = entry{"entry", i + 1, prefix, err}
	}
	return entries, nil
}

// readPrefixObject refuses an object with both fields or neither, as section 2.3 of the draft asks.
func readPrefixObject(object json.RawMessage) (netip.Prefix, error) {
	var fields struct {
		IPv4 string `json:"ipv4Prefix"`
		IPv6 string `json:"ipv6Prefix"`
		// Amazon's search bot has its list in AWS's spelling.
		AmazonIPv4 string `json:"ip_prefix"`
		AmazonIPv6 string `json:"ipv6_prefix"`
	}
	err := json.Unmarshal(object, &fields)
	ipv4, ipv6 := cmp.Or(fields.IPv4, fields.AmazonIPv4), cmp.Or(fields.IPv6, fields.AmazonIPv6)
	if err != nil || (ipv4 == "") == (ipv6 == "") {
		return netip.Prefix{}, errors.New(`it needs one string, "ipv4Prefix" or "ipv6Prefix"`)
	}
	return ParsePrefix(strings.TrimSpace(visible(ipv4 + ipv6)))
}

// readPage reads the JAFAR in a page's <pre> and <code> blocks. It takes no address from anywhere
// else, since an error page may show the address of whoever asked.
func readPage(text string) ([]entry, error) {
	var entries []entry
	for _, block := range codeBlocks(text) {
		if !strings.Contains(block, `"prefixes"`) {
			continue
		}
		found, err := readJAFAR(visible(block))
		if err != nil {
			return nil, fmt.Errorf("the list in the HTML page: %w", err)
		}
		entries = append(entries, found...)
	}
	if len(entries) == 0 {
		return nil, errors.New("this is an HTML page with no address list in a <pre> or <code> block")
	}
	return entries, nil
}

// codeBlocks returns the text of each outermost <pre> or <code> element.
func codeBlocks(page string) (blocks []string) {
	var block strings.Builder
	depth := 0
	tokens := html.NewTokenizer(strings.NewReader(page))
	for tokens.Next() != html.ErrorToken {
		token := tokens.Token()
		isCode := token.Data == "pre" || token.Data == "code"
		switch {
		case token.Type == html.TextToken && depth > 0:
			block.WriteString(token.Data)
		case token.Type == html.StartTagToken && isCode:
			depth++
		case token.Type == html.EndTagToken && isCode && depth > 0:
			if depth--; depth == 0 {
				blocks = append(blocks, block.String())
				block.Reset()
			}
		}
	}
	return blocks
}

var (
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	columnTitle = regexp.MustCompile(`(?i)^(ip|addr|prefix|cidr|range|network|subnet)\w*$`)
)

// maxUnreadable bounds the work and memory that a long text takes if it is no list.
const maxUnreadable = 1000

// readLines reads text or CSV, such as a geofeed (RFC 8805).
func readLines(text string) ([]entry, error) {
	var entries, unreadable []entry
	number := 0
	for line := range strings.Lines(lineEnds.Replace(text)) {
		number++
		field := firstField(line)
		if field == "" || len(entries) == 0 && columnTitle.MatchString(field) {
			continue
		}
		prefix, err := ParsePrefix(field)
		e := entry{"line", number, prefix, err}
		entries = append(entries, e)
		if err != nil {
			unreadable = append(unreadable, e)
		}
		if len(unreadable) > maxUnreadable {
			break
		}
	}
	// An error in plain text may have a line that starts with an address.
	if len(unreadable) > maxUnreadable || len(unreadable) > 0 && 2*len(unreadable) >= len(entries) {
		return nil, fmt.Errorf("the text is not an address list: %s", unreadable[0].problem())
	}
	return entries, nil
}

// firstField returns the first word or column of a line, or "" for a comment.
func firstField(line string) string {
	line = strings.TrimSpace(line)
	if strings.HasPrefix(line, "//") {
		return ""
	}
	if end := strings.IndexAny(line, " \t,;#"); end >= 0 {
		line = line[:end]
	}
	return strings.Trim(line, `"`)
}
