package explain

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

var (
	// margin is indentation, or the "> " of curl -v and of quoted mail.
	margin      = regexp.MustCompile(`^[ \t>]*`)
	requestLine = regexp.MustCompile(`^([A-Za-z-]+)[ \t]+([/*]\S*|\S+:\S+)(?:[ \t]+(?i:HTTP)/[\d.]+)?$`)
)

// ParseRequest reads a raw request as people paste one: with LF or CRLF, indented or quoted, with
// any HTTP version or none, and with or without the final blank line. Its URL has a scheme.
func ParseRequest(text string) (*http.Request, error) {
	head, body := splitHead(text)
	if len(head) == 0 {
		return nil, errors.New("the request is empty")
	}
	first := requestLine.FindStringSubmatch(head[0])
	if first == nil {
		return nil, fmt.Errorf(`the first line is %.60q; expected a request line such as "GET /path HTTP/1.1"`, head[0])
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
	r.URL.Scheme = cmp.Or(r.URL.Scheme, "https")
	return r, nil
}

// splitHead returns the lines of the head without their margin, and the body untouched.
func splitHead(text string) (head []string, body string) {
	var indent string
	for text != "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		line = strings.TrimRight(line, " \t\r")
		if head == nil {
			indent = margin.FindString(line)
		}
		if margin.FindString(line) != line {
			head = append(head, strings.TrimPrefix(line, indent))
		} else if head != nil {
			break
		}
	}
	return head, text
}
