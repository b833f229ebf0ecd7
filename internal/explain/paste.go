package explain

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

var (
	// margin is indentation, or the "> " of curl -v and of quoted mail.
	margin       = regexp.MustCompile(`^[ \t>]*`)
	requestLine  = regexp.MustCompile(`^([A-Z-]+)[ \t]+([/*]\S*|\S+:\S+)(?:[ \t]+(?i:HTTP)/[\d.]+)?$`)
	pseudoHeader = regexp.MustCompile(`^:(method|scheme|authority|path):\s*(\S*)$`)
	curlNote     = regexp.MustCompile(`^(\* |[{}] \[)`)
)

// ParseRequest reads a raw request as people paste one: with LF or CRLF, indented, quoted or fenced, with
// any HTTP version or none, and with or without the final blank line. Its URL has a scheme.
func ParseRequest(text string) (*http.Request, error) {
	head, body := splitHead(text)
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the request is empty")
	}
	first := requestLine.FindStringSubmatch(append(head, "")[0])
	if first == nil {
		return nil, fmt.Errorf(`the text starts with %.60q; expected a request line such as "GET /path HTTP/1.1"`, strings.TrimSpace(text))
	}
	head[0] = first[1] + " " + first[2] + " HTTP/1.1"
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(strings.Join(head, "\r\n") + "\r\n\r\n" + body)))
	if err != nil {
		return nil, fmt.Errorf("not an HTTP request: %w", err)
	}
	if r.Host == "" {
		return nil, errors.New("the request has no Host header before its first blank line")
	}
	// HTTP/2 and HTTP/3 need no header to announce a body.
	if r.Header["Content-Length"] == nil && r.TransferEncoding == nil && strings.TrimSpace(body) != "" {
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	}
	if r.URL.Scheme = cmp.Or(r.URL.Scheme, "https"); r.URL.Scheme == "https" {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true}
	}
	return r, nil
}

// splitHead returns the lines of the head, a request line first, and the body. Both lose their margin.
func splitHead(text string) (head []string, body string) {
	lines := slices.Collect(strings.Lines(text))
	bare := func(line string) string { return strings.TrimSpace(line[len(margin.FindString(line)):]) }
	start := slices.IndexFunc(lines, func(line string) bool {
		return requestLine.MatchString(bare(line)) || pseudoHeader.MatchString(bare(line))
	})
	if start < 0 {
		return nil, ""
	}
	fenced := start > 0 && strings.HasPrefix(bare(lines[start-1]), "```")
	head, lines = []string{bare(lines[start])}, lines[start+1:]
	var indent string // that of the second line, as a selection often misses the first one's
	for len(lines) > 0 && bare(lines[0]) != "" && !strings.HasPrefix(bare(lines[0]), "```") {
		if !curlNote.MatchString(lines[0]) {
			if len(head) == 1 {
				indent = margin.FindString(lines[0])
			}
			head = append(head, strings.TrimRight(strings.TrimPrefix(lines[0], indent), " \t\r\n"))
		}
		lines = lines[1:]
	}
	quoted := strings.Contains(indent, ">")
	var rest strings.Builder
	for i, line := range lines {
		if (fenced && strings.HasPrefix(bare(line), "```")) || (quoted && !strings.Contains(margin.FindString(line), ">")) {
			break
		}
		if i > 0 {
			rest.WriteString(strings.TrimPrefix(line, indent))
		}
	}
	return fromPseudoHeaders(head), rest.String()
}

// fromPseudoHeaders rewrites a head as browsers' tools show one for HTTP/2.
func fromPseudoHeaders(head []string) []string {
	values := map[string]string{}
	head = slices.DeleteFunc(head, func(line string) bool {
		match := pseudoHeader.FindStringSubmatch(line)
		if match != nil {
			values[match[1]] = match[2]
		}
		return match != nil
	})
	if len(values) == 0 {
		return head
	}
	return slices.Insert(head, 0, values["method"]+" "+values["path"], "Host: "+values["authority"])
}
