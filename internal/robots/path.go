package robots

import (
	"net/url"
	"path"
	"strconv"
	"strings"
)

const (
	alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	unreserved   = alphanumeric + "-._~"
	// delimiters differ from their escapes in a URL, but not in a file's name. "*" and "$" are left
	// out, so that they are always escaped and a pattern can name them (RFC 9309, section 2.2.3).
	delimiters = ":@!&'()+,;=[]"
)

type byteSet [256]bool

func newByteSet(members string) *byteSet {
	var set byteSet
	for _, b := range []byte(members) {
		set[b] = true
	}
	return &set
}

var (
	literal       = newByteSet(unreserved + delimiters + "/?")
	decodedInURL  = newByteSet(unreserved)
	decodedInName = newByteSet(unreserved + delimiters)
	decodedInPath = newByteSet(unreserved + delimiters + "/")
)

// respell gives each byte of text one spelling (RFC 9309, section 2.2.2). It decodes the escapes of
// the bytes in decoded, puts the others in upper case, and escapes what a URL cannot hold. It
// allocates only if that changes the text.
func respell(text string, decoded *byteSet) string {
	const hex = "0123456789ABCDEF"
	var changed []byte
	copied := 0
	for i := 0; i < len(text); i++ {
		b := text[i]
		if literal[b] {
			continue
		}
		start := i
		if b == '%' && i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				b, i = byte(n), i+2
			}
		}
		spelling := []byte{'%', hex[b>>4], hex[b&15]}
		if decoded[b] {
			spelling = []byte{b}
		}
		if string(spelling) != text[start:i+1] {
			changed = append(append(changed, text[copied:start]...), spelling...)
			copied = i + 1
		}
	}
	if changed == nil {
		return text
	}
	return string(changed) + text[copied:]
}

// originForm returns the path and query of a request's target, as net/http reads them.
func originForm(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	u, err := url.ParseRequestURI(target)
	if err != nil || target == "*" {
		return "/" + target
	}
	u.Opaque = "" // A server takes a target such as "a:b" for the root.
	return u.RequestURI()
}

// cutQuery splits a target before its "?".
func cutQuery(target string) (urlPath, query string) {
	if i := strings.IndexByte(target, '?'); i >= 0 {
		return target[:i], target[i:]
	}
	return target, ""
}

// resolve returns the path that a file server opens for a respelled one. It decodes before it
// removes dot segments and repeated slashes, as Caddy does, and on Windows "\" is a slash too.
func resolve(urlPath string) string {
	if !strings.Contains(urlPath, "%") && !strings.Contains(urlPath, "//") && !strings.Contains(urlPath, "/.") {
		return urlPath
	}
	decoded := strings.ReplaceAll(respell(urlPath, decodedInPath), "%5C", "/")
	clean := path.Clean(decoded)
	switch {
	case clean == "/" || !strings.HasSuffix(decoded, "/"):
		return clean
	case clean == decoded[:len(decoded)-1]:
		return decoded
	}
	return clean + "/"
}

// IsRobotsTxt reports whether a request's target is /robots.txt, spelled just so, with any query.
func IsRobotsTxt(target string) bool {
	rest, found := strings.CutPrefix(originForm(target), "/robots.txt")
	return found && (rest == "" || rest[0] == '?')
}
