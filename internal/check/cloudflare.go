package check

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

// cloudflare examines a response by Cloudflare's rules: those in its documentation, and those of its
// validator, http-signature-directory 0.7.0 in github.com/cloudflare/web-bot-auth. It records only
// what does not pass.
type cloudflare struct {
	*fetched
	findings
}

func (c *cloudflare) examine() {
	if c.response == nil || c.response.StatusCode != http.StatusOK {
		c.add(Failure, "fetch", "Serve the directory over HTTPS, with status 200.", "there is no directory to examine")
		return
	}
	// The validator only warns of these two, but the documentation requires them.
	if !c.wellKnown() {
		c.add(Failure, "location", "Serve the keys at "+agents.WellKnownPath+".", "not the well-known path")
	}
	if sent := c.response.Header.Get("Content-Type"); sent != agents.MediaType {
		level := Failure
		if c.sentMediaType() == agents.MediaType {
			level = Warning
		}
		c.add(level, "media_type", "Send exactly Content-Type: "+agents.MediaType, "Content-Type is %.100q", sent)
	}
	for _, key := range c.keys() {
		signature, err := c.signatureOf(key)
		if err != nil {
			c.add(Failure, "signature", fixSignature, "key %s: %v", key.Thumbprint, err)
			continue
		}
		c.outlastsCaches(key, signature)
	}
}

// signatureOf returns the key's signature if the validator would accept it. The validator reads only
// the first line of each header, and tries only the first signature that names the key.
func (c *cloudflare) signatureOf(key *keys.Key) (*httpsig.Signature, error) {
	header := c.response.Header
	input, values := header.Get("Signature-Input"), header.Get("Signature")
	signatures, err := httpsig.Parse([]string{input}, []string{values}, signer.DirectoryTag, len(input))
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(signatures, func(s httpsig.Signature) bool { return s.KeyID == key.Thumbprint })
	if (i < 0 || signatures[i].Err != nil) && (len(header["Signature-Input"]) > 1 || len(header["Signature"]) > 1) {
		return nil, errors.New("only the first line of Signature-Input and of Signature is read, so join the signatures with commas")
	}
	if i < 0 {
		return nil, errors.New("it has not signed the response with its thumbprint as keyid")
	}
	return &signatures[i], c.verify(&signatures[i], key)
}

func (c *cloudflare) verify(s *httpsig.Signature, key *keys.Key) error {
	const lastDate = 253402300799 // The validator counts any time after the year 9999 as expired.
	switch {
	case s.Err != nil:
		return s.Err
	case !slices.ContainsFunc(s.Components, requestAuthority.Equal):
		return errors.New(`its signature does not cover "@authority";req`)
	case s.Created == 0 || s.Expires == 0:
		return errors.New("its signature lacks created or expires")
	case s.Expires <= c.now.Unix():
		return errors.New("its signature has expired")
	case s.Expires > lastDate:
		return errors.New("its signature's expires is not in seconds")
	}
	base, err := c.base(s)
	if err != nil {
		return err
	}
	if !httpsig.Ed25519.Verify(key.Public, base, s.Value) {
		return errors.New("its signature does not match; Cloudflare takes the first line of each covered header, as it stands")
	}
	return nil
}

// base builds the signature base as the validator does. It derives only the authority, and ignores
// the parameters of a field.
func (c *cloudflare) base(s *httpsig.Signature) ([]byte, error) {
	request, err := c.request()
	if err != nil {
		return nil, err
	}
	var base []byte
	for _, component := range s.Components {
		lines := c.response.Header.Values(component.Name)
		switch {
		case component.Equal(requestAuthority):
			lines = []string{request.Authority()}
		case strings.HasPrefix(component.Name, "@"):
			return nil, fmt.Errorf(`its signature covers %s, and Cloudflare derives only "@authority";req`, component)
		case len(lines) == 0:
			return nil, fmt.Errorf("its signature covers %s, which the response lacks", component)
		}
		base = fmt.Appendf(base, "%s: %s\n", component, lines[0])
	}
	return s.AppendParams(base)
}

// outlastsCaches looks ahead: a cache may give Cloudflare this response for as long as it is fresh,
// and the validator refuses it once the signature has expired.
func (c *cloudflare) outlastsCaches(key *keys.Key, s *httpsig.Signature) {
	expires := time.Unix(s.Expires, 0)
	left, lifetime := expires.Sub(c.now).Round(time.Second), expires.Sub(time.Unix(s.Created, 0))
	// The signature may have been made just before the fetch, to last exactly as long as the cache.
	// The time left depends on two clocks, and so gets some leeway. Its whole lifetime needs none.
	if fresh := c.freshFor(); left < fresh-clockSkew || lifetime < fresh {
		c.add(Failure, "caching", "Set expires later than the end of max-age and s-maxage, or lower those.",
			"the signature of key %s expires in %v, but caches may serve it for %v", key.Thumbprint, left, fresh)
	}
}

var sharedMaxAge = regexp.MustCompile(`(?i)\bs-maxage="?(\d{1,9})`)

// freshFor returns how much longer any cache, private or shared, may serve the response.
func (c *cloudflare) freshFor() time.Duration {
	header := c.response.Header
	age := seconds(header.Get("Age"))
	lifetime, _ := fetch.Lifetime(header, c.now.Add(-age))
	if match := sharedMaxAge.FindStringSubmatch(strings.Join(header.Values("Cache-Control"), ",")); match != nil {
		lifetime = max(lifetime, seconds(match[1]))
	}
	return lifetime - age
}

// seconds returns zero for text that is not a number.
func seconds(text string) time.Duration {
	n, _ := strconv.ParseUint(text, 10, 31)
	return time.Duration(n) * time.Second
}
