// Package agents names bots: their identifiers, the built-in catalog, and registries.
package agents

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const (
	// Tag marks a signature as one of Web Bot Auth.
	Tag = "web-bot-auth"
	// WellKnownPath is where a domain publishes its keys.
	WellKnownPath = "/.well-known/http-message-signatures-directory"
	// MediaType is the type of what is published there.
	MediaType = "application/http-message-signatures-directory+json"

	maxURLBytes = 2048
)

// URL is the normalised URL of a key set. It is ASCII, without spaces, braces or control characters.
type URL struct {
	// ID identifies the agent: the URL without its query.
	ID string
	// Host has no port.
	Host string

	withQuery string // empty if the URL has no query
	wellKnown bool   // the path is WellKnownPath
}

// String returns the URL to fetch.
func (u URL) String() string { return cmp.Or(u.withQuery, u.ID) }

// Origin returns the scheme, the host and any port.
func (u URL) Origin() string {
	_, path, _ := strings.Cut(strings.TrimPrefix(u.ID, "https://"), "/")
	return strings.TrimSuffix(u.ID[:len(u.ID)-len(path)], "/")
}

// Domain returns the host if the URL is the well-known one, which only the domain's operator controls.
func (u URL) Domain() string {
	if u.wellKnown {
		return u.Host
	}
	return ""
}

// Short returns the bare origin if that stands for the URL, and else the URL.
func (u URL) Short() string {
	if u.wellKnown && u.withQuery == "" {
		return u.Origin()
	}
	return u.String()
}

// IsURL tells a URL from a name or a file, in options that take either.
func IsURL(text string) bool { return strings.Contains(text, "://") }

// Parse normalises the URL of a key set (RFC 3986, sections 6.2.2 and 6.2.3). A bare origin stands
// for its well-known directory.
func Parse(text string) (URL, error) {
	if len(text) > maxURLBytes {
		return URL{}, errTooLong
	}
	u, err := url.Parse(text)
	if err != nil && strings.Contains(text, "@") {
		return URL{}, errors.New("not a URL") // the cause may quote a password
	}
	if err != nil {
		return URL{}, fmt.Errorf("not a URL: %w", errors.Unwrap(err))
	}
	if u.Scheme != "https" || u.Host == "" {
		return URL{}, errors.New("the URL must start with https://")
	}
	if u.User != nil {
		return URL{}, errors.New("the URL must not hold a user name or password")
	}
	host, authority, err := normalAuthority(u)
	if err != nil {
		return URL{}, err
	}
	path := u.RawPath // set only when the default escaping differs from what was written
	if path == "" {
		path = u.EscapedPath()
	}
	if path = removeDotSegments(normalEscapes(path)); path == "" || path == "/" {
		path = WellKnownPath
	}
	parsed := URL{ID: "https://" + authority + path, Host: host, wellKnown: path == WellKnownPath}
	if u.RawQuery != "" {
		parsed.withQuery = parsed.ID + "?" + normalEscapes(u.RawQuery)
	}
	if len(parsed.String()) > maxURLBytes { // escaping makes it longer
		return URL{}, errTooLong
	}
	return parsed, nil
}

var errTooLong = fmt.Errorf("the URL is longer than the limit of %d bytes", maxURLBytes)

func normalAuthority(u *url.URL) (host, authority string, err error) {
	if host, err = NormalHost(u.Hostname()); err != nil {
		return "", "", err
	}
	authority = host
	if strings.Contains(host, ":") {
		authority = "[" + host + "]"
	}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 {
			return "", "", errors.New("the port must be from 1 to 65535")
		}
		if port != 443 {
			authority += ":" + strconv.FormatUint(port, 10)
		}
	}
	return host, authority, nil
}

// NormalHost returns the one spelling of a host name or an IP address.
func NormalHost(host string) (string, error) {
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return addr.String(), nil
	}
	name, err := hostNames.ToASCII(host)
	if err == nil && name != host {
		name, err = hostNames.ToASCII(name) // idna encodes some text that it then refuses, such as bad UTF-8
	}
	name = strings.TrimSuffix(name, ".")
	if err != nil || strings.Contains("."+name+".", "..") || strings.Trim(name, lowerAlphanumeric+".-_") != "" {
		return "", fmt.Errorf("%.100q is not a host name", host)
	}
	return name, nil
}

// hostNames lets through the "_" and "--" that real host names have.
var hostNames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

const (
	lowerAlphanumeric = "abcdefghijklmnopqrstuvwxyz0123456789"
	unreserved        = lowerAlphanumeric + "ABCDEFGHIJKLMNOPQRSTUVWXYZ-._~"
	literal           = unreserved + "!$&'()*+,;=:@/?"
)

// normalEscapes unescapes what needs no escape, and escapes in upper case all that does.
func normalEscapes(text string) string {
	normal := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b, keep := text[i], literal
		if b == '%' && i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				b, keep = byte(n), unreserved
				i += 2
			}
		}
		if strings.IndexByte(keep, b) >= 0 {
			normal = append(normal, b)
		} else {
			normal = fmt.Appendf(normal, "%%%02X", b)
		}
	}
	return string(normal)
}

// removeDotSegments follows RFC 3986, section 5.2.4, for a path that is already escaped. path.Clean
// would also merge and drop slashes.
func removeDotSegments(escaped string) string {
	path, _ := url.PathUnescape(escaped) // normalEscapes leaves no bad escape
	return new(url.URL).ResolveReference(&url.URL{Path: path, RawPath: escaped}).EscapedPath()
}
