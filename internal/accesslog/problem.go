package accesslog

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// Problem is why a line is not an entry. Its text completes the sentence "The line is …".
type Problem string

// The problems.
const (
	ErrCut        Problem = "cut short or damaged"
	ErrTooLong    Problem = "longer than the limit of 2 MiB"
	ErrOtherEntry Problem = "JSON, but not from the access log"
	ErrConsole    Problem = "in Caddy's console format"
	ErrCommonLog  Problem = "in Common Log Format"
	ErrPrefixed   Problem = "JSON behind a prefix"
	ErrBinary     Problem = "not text"
	ErrNotJSON    Problem = "not JSON"
)

func (p Problem) Error() string { return "the line is " + string(p) }

// isFormat is false for the problems that a log in the right format can have too.
func (p Problem) isFormat() bool { return p != ErrCut && p != ErrTooLong && p != ErrOtherEntry }

// fix says how to get a log that can be read.
func (p Problem) fix() string {
	switch p {
	case ErrOtherEntry:
		return "Caddy writes an access log for each site that has the `log` directive"
	case ErrConsole, ErrCommonLog:
		return "set `format json` in the site's `log` block"
	case ErrPrefixed:
		return "remove the prefix, as `journalctl -o cat` and `docker compose logs --no-log-prefix` do"
	case ErrBinary:
		return "unpack the file first, unless it is compressed with gzip or zstd alone"
	default:
		return "give Caddy's JSON access log, which has one entry on each line"
	}
}

var (
	consoleLine   = regexp.MustCompile(`^[^\t{]*\t(\x1b\[\d+m)?(?i:debug|info|warn|error)\b`)
	commonLogLine = regexp.MustCompile(`^(\S+ ){3,4}\[[^]]+\] "`)
)

// otherFormat names the format of a line that is not a JSON object.
func otherFormat(line string) Problem {
	start := line[:min(len(line), 200)]
	switch {
	case consoleLine.MatchString(start):
		return ErrConsole
	case commonLogLine.MatchString(start):
		return ErrCommonLog
	case strings.Contains(start, ` {"level":`):
		return ErrPrefixed
	case !utf8.ValidString(line) || strings.Contains(start, "\x00"):
		return ErrBinary
	}
	return ErrNotJSON
}
