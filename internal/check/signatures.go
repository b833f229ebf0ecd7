package check

import (
	"errors"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

const fixSignature = `Sign the response with each key, over "@authority";req and "content-digest", with tag="` +
	signer.DirectoryTag + `". web_bot_auth_directory does that, for the hosts in its site address and authority option.`

// clockSkew allows for the time that the fetch took, and for clocks that differ a little.
const clockSkew = 30 * time.Second

var (
	requestAuthority = httpsig.MustComponent("@authority;req")
	contentDigest    = httpsig.MustComponent("content-digest")
)

// signatures follows appendix B.1 of the draft. It recommends them; Cloudflare insists.
func (c *checker) signatures(set *keys.Set) {
	header := c.response.Header
	signatures, err := httpsig.Parse(header["Signature-Input"], header["Signature"], signer.DirectoryTag, keys.MaxKeys)
	switch {
	case err != nil:
		c.add(Failure, "signature", fixSignature, "%v", err)
	case len(signatures) == 0:
		c.add(c.strictness(), "signature", fixSignature, "the response has no signature with the directory's tag")
	default:
		c.each(set, "signature", "every key has signed the response for this host", func(check string, key *keys.Key) {
			c.signedBy(check, key, signatures)
		})
	}
	c.digest(signatures)
}

func (c *checker) signedBy(check string, key *keys.Key, signatures []httpsig.Signature) {
	level, problem := c.strictness(), errors.New("it has not signed the response")
	for i := range signatures {
		if s := &signatures[i]; s.KeyID == key.Thumbprint || (s.KeyID != "" && s.KeyID == key.ID) {
			if level, problem = Failure, c.verify(s, key); problem == nil {
				return
			}
		}
	}
	c.add(level, check, fixSignature, "key %s: %v", key.Thumbprint, problem)
}

func (c *checker) verify(s *httpsig.Signature, key *keys.Key) error {
	switch {
	case s.Err != nil:
		return s.Err
	case !s.Covers(&requestAuthority):
		return errors.New(`its signature does not cover "@authority";req`)
	case s.Created == 0 || s.Expires == 0:
		return errors.New("its signature lacks created or expires")
	case s.Created > c.now.Add(clockSkew).Unix():
		return errors.New("its signature was created in the future")
	case s.Expires < c.now.Unix():
		return errors.New("its signature has expired")
	case s.Alg != "" && !slices.Contains(key.Algorithms, s.Alg):
		return errors.New("its signature's alg is not the key's algorithm")
	}
	request, err := c.request()
	if err != nil {
		return err
	}
	base, err := s.AppendBase(nil, &httpsig.Message{Status: c.response.StatusCode, Header: c.response.Header, Request: request})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(key.Algorithms, func(a httpsig.Algorithm) bool { return a.Verify(key.Public, base, s.Value) }) {
		return errors.New("its signature does not match this response from " + request.Host)
	}
	return nil
}

func (c *checker) digest(signatures []httpsig.Signature) {
	const fix = `Send Content-Digest for the body as it is sent, and cover "content-digest" in each signature.`
	lines := c.response.Header[digest.Field]
	if lines == nil {
		c.add(Warning, "digest", fix, "there is no Content-Digest, so no signature protects the keys themselves")
		return
	}
	sums, err := digest.Parse(lines, func(string) bool { return true })
	if err == nil {
		err = sums.Check(c.body)
	}
	switch {
	case errors.Is(err, digest.ErrMismatch) && c.response.Uncompressed:
		c.add(Warning, "digest", "Serve the directory uncompressed, with Cache-Control: no-transform", "the body came compressed, and once unpacked it does not match Content-Digest")
	case err != nil:
		c.add(Failure, "digest", fix, "%v", err)
	case len(signatures) == 0, slices.ContainsFunc(signatures, func(s httpsig.Signature) bool { return !s.Covers(&contentDigest) }):
		c.add(Warning, "digest", fix, "Content-Digest matches the body, but not every key's signature covers it")
	default:
		c.pass("digest", "Content-Digest matches the body, and is signed")
	}
}
