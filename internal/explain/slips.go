package explain

import (
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// slip is a mistake that a signer can make in the line of any component.
type slip struct {
	name string
	// cause has one %s, for the components at fault.
	cause string
	// Each variant returns the signer's line, which is the right one where the slip does not apply.
	variants []func(line) string
}

// line is one line of the right base.
type line struct {
	component httpsig.Component
	value     string
	message   *httpsig.Message
}

// slips are in order of likelihood, except that those which fit few components come early, since
// they use up few guesses.
var slips = []slip{
	{
		"missing_parameters", "The signer left the parameters out of the line for %s. A line starts with the identifier exactly as Signature-Input has it.",
		[]func(line) string{
			func(l line) string { return l.named(l.component.Name, l.value) },
			func(l line) string { return l.named(l.component.Name, l.wholeField()) },
		},
	},
	{
		"percent_decoded", "The signer decoded the percent-escapes in %s. Sign the value as it is sent.",
		onValue(decodedWith(url.PathUnescape), decodedWith(url.QueryUnescape)),
	},
	{
		"whole_field", `The signer signed more than the member for %s. Sign the member's value alone, without its name and "=".`,
		[]func(line) string{
			func(l line) string { return l.with(l.wholeField()) },
			func(l line) string { return l.with(l.namedMember()) },
		},
	},
	{
		"part_of_value", "The signer signed only part of the value of %s. Sign all of it, with any parameters, and for a whole field with its members' names.",
		onValue(
			func(value string) string { return memberName.ReplaceAllString(value, "") },
			func(value string) string { return stringParameters.ReplaceAllString(value, `"`) },
		),
	},
	{
		"field_lines", "The field of %s arrived on several lines, and the signer did not join them all with a comma and a space. A client or a proxy may have added one.",
		[]func(line) string{
			onFieldLines(func(lines []string) string { return lines[0] }),
			onFieldLines(func(lines []string) string { return lines[len(lines)-1] }),
			onFieldLines(func(lines []string) string { return strings.Join(lines, ",") }),
		},
	},
	{
		"missing_query", "The signer left the query out of %s. Sign the URL as it is requested.",
		onURL(func(path, _ string) string { return path }),
	},
	{
		"trailing_slash", "The signer signed %s with a slash more or less at the end of the path. Sign the URL as it is requested.",
		onURL(func(path, query string) string {
			if shorter, had := strings.CutSuffix(path, "/"); had {
				return shorter + query
			}
			return path + "/" + query
		}),
	},
	{
		"unquoted_value", "The signer left the quotes out of the value of %s. Sign the value as it is sent, quotes included.",
		onValue(func(value string) string { return strings.ReplaceAll(value, `"`, "") }),
	},
	{
		"repeated_value", "The signer signed the value of %s twice, joined by a comma, but it arrived once. Look for a header that is added to the request twice before signing.",
		[]func(line) string{line.repeatedIfField, line.repeated},
	},
	{
		"missing_line", "The signer left %s out of the base. Each component in Signature-Input has a line, in that order.",
		[]func(line) string{func(line) string { return "" }},
	},
	{
		"empty_value", "The signer signed an empty value for %s. Complete the request before signing it.",
		onValue(func(string) string { return "" }),
	},
	{
		"wrong_case", "The signer signed the value of %s in another letter case. Sign it as it is sent, but the host and the scheme in lower case.",
		append(onValue(strings.ToLower, strings.ToUpper, onEscapes(strings.ToLower), onEscapes(strings.ToUpper)), line.withHostAsSent),
	},
	{
		"name_case", "The signer wrote the name of %s with capital letters in the base. Names are lower-case there.",
		[]func(line) string{func(l line) string {
			return strings.Replace(l.with(l.value), l.component.Name, http.CanonicalHeaderKey(l.component.Name), 1)
		}},
	},
	{
		"quoted_value", "The signer signed the value of %s in quotes, but it arrived without them. Sign the value as it is sent.",
		onValue(func(value string) string { return `"` + value + `"` }),
	},
	{
		"percent_encoded", "The signer percent-encoded the value of %s differently from the request. Sign it as it is sent; @query-param has %%20 for a space.",
		onValue(
			func(value string) string { return unsafeInURL.ReplaceAllStringFunc(value, url.PathEscape) },
			strings.NewReplacer("%", "%25").Replace, strings.NewReplacer("%20", "+").Replace, url.PathEscape,
		),
	},
}

var (
	memberName       = regexp.MustCompile(`^[a-z*][a-z0-9_.*-]*=`)
	stringParameters = regexp.MustCompile(`";.*`)
	percentEscape    = regexp.MustCompile(`%[[:xdigit:]]{2}`)
	unsafeInURL      = regexp.MustCompile("[ \"<>\\\\^`{|}[\\]]+")
)

// with returns the line with another value.
func (l line) with(value string) string { return l.component.String() + ": " + value + "\n" }

// named returns the line with a bare name in place of the identifier.
func (l line) named(name, value string) string { return `"` + name + `": ` + value + "\n" }

func (l line) fieldLines() []string { return l.message.Header.Values(l.component.Name) }

// wholeField returns the field that the value is a member of, or else the value.
func (l line) wholeField() string {
	if lines := l.fieldLines(); l.component.Member != "" && lines != nil {
		return strings.Join(lines, ", ")
	}
	return l.value
}

// namedMember returns a member as it stands in its field, or else the value.
func (l line) namedMember() string {
	if l.component.Member != "" {
		return l.component.Member + "=" + l.value
	}
	return l.value
}

func (l line) repeated() string { return l.with(l.value + ", " + l.value) }

// repeatedIfField lets one guess repeat every field, and no derived component.
func (l line) repeatedIfField() string {
	if l.fieldLines() == nil {
		return l.with(l.value)
	}
	return l.repeated()
}

func (l line) withHostAsSent() string {
	if name := l.component.Name; name == "@authority" || name == "@target-uri" {
		return l.with(strings.Replace(l.value, l.message.Authority(), l.message.Host, 1))
	}
	return l.with(l.value)
}

// onValue makes a variant of each change to a value.
func onValue(changes ...func(value string) string) []func(line) string {
	variants := make([]func(line) string, len(changes))
	for i, change := range changes {
		variants[i] = func(l line) string { return l.with(change(l.value)) }
	}
	return variants
}

// onURL changes the components that have a path. The query starts with its question mark.
func onURL(change func(path, query string) string) []func(line) string {
	return []func(line) string{func(l line) string {
		if !slices.Contains([]string{"@path", "@request-target", "@target-uri"}, l.component.Name) {
			return l.with(l.value)
		}
		path, _, _ := strings.Cut(l.value, "?")
		return l.with(change(path, l.value[len(path):]))
	}}
}

// onFieldLines changes the fields that arrived on more than one line.
func onFieldLines(join func(lines []string) string) func(line) string {
	return func(l line) string {
		if lines := l.fieldLines(); len(lines) > 1 && l.component.Plain() {
			return l.with(join(lines))
		}
		return l.with(l.value)
	}
}

func onEscapes(change func(string) string) func(string) string {
	return func(value string) string { return percentEscape.ReplaceAllStringFunc(value, change) }
}

func decodedWith(decode func(string) (string, error)) func(string) string {
	return func(value string) string {
		if decoded, err := decode(value); err == nil {
			return decoded
		}
		return value
	}
}

// slipGuesses yields the bases that each slip leads to.
func slipGuesses(components []httpsig.Component, base string, m *httpsig.Message) iter.Seq2[*mistake, string] {
	return func(yield func(*mistake, string) bool) {
		right := strings.SplitAfter(base, "\n")
		if len(right) != len(components)+1 {
			return
		}
		lines := make([]line, len(components))
		for i, c := range components {
			lines[i] = line{c, strings.TrimSuffix(strings.TrimPrefix(right[i], c.String()+": "), "\n"), m}
		}
		for _, s := range slips {
			for _, variant := range s.variants {
				if !s.guess(variant, lines, right, yield) {
					return
				}
			}
		}
	}
}

// guess yields the base with the variant in each line that it changes, and then in all of them at
// once, as a fault in the signer's library would have it. It reports whether to go on.
func (s *slip) guess(variant func(line) string, lines []line, right []string, yield func(*mistake, string) bool) bool {
	all := slices.Clone(right)
	var atFault []string
	for i, l := range lines {
		if all[i] = variant(l); all[i] == right[i] {
			continue
		}
		atFault = append(atFault, l.component.String())
		one := slices.Clone(right)
		one[i] = all[i]
		if !yield(s.in(l.component.String()), strings.Join(one, "")) {
			return false
		}
	}
	if len(atFault) < 2 {
		return true
	}
	return yield(s.in(strings.Join(atFault, " and ")), strings.Join(all, ""))
}

func (s *slip) in(components string) *mistake {
	return &mistake{s.name, fmt.Sprintf(s.cause, components)}
}
