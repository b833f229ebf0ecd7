package signer

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// coverage is what all signatures over one list of components share. It is serialised once, as
// doing that for each request would cost a good part of what the cryptography does.
type coverage struct {
	httpsig.Signature
	prefix string
}

func newCoverage(components []httpsig.Component, key *keys.Key) coverage {
	names := make([]string, len(components))
	for i, c := range components {
		names[i] = c.String()
	}
	return coverage{
		Signature: httpsig.Signature{Components: components},
		prefix:    fmt.Sprintf(`(%s);keyid="%s";alg="%s"`, strings.Join(names, " "), key.Thumbprint, key.Algorithms[0]),
	}
}

// params returns a member of Signature-Input with a fresh nonce. None of its values needs escaping.
func (c *coverage) params(created, expires time.Time) string {
	var nonce [64]byte // the size that Cloudflare's library insists on
	rand.Read(nonce[:])
	return fmt.Sprintf(`%s;created=%d;expires=%d;nonce="%s";tag="web-bot-auth"`,
		c.prefix, created.Unix(), expires.Unix(), base64.StdEncoding.EncodeToString(nonce[:]))
}
