package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

type signOptions struct {
	config            signer.Config
	key, method, body string
	headers           []string
}

func signCommand() *cobra.Command {
	var o signOptions
	cmd := &cobra.Command{
		Use:   "sign --key FILE [--agent URL] TARGET",
		Short: "Prints the headers that sign one request",
		Long: `Prints the header lines that sign a request to the URL TARGET, ready for curl -H @-.
They have a nonce, so they work once. Nothing is sent.`,
		Example: `  caddy web-bot-auth sign --key bot.pem --agent https://bot.example https://example.com/ |
    curl -H @- https://example.com/
  caddy web-bot-auth sign --key bot.pem --component @path --body order.json https://example.com/orders |
    curl -H @- --data-binary @order.json https://example.com/orders`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.key, "key", "", "`FILE` of the private key: PEM or a JWK")
	flags.StringVar(&o.config.Agent, "agent", "", "the bot's origin or key-set `URL`, to send as Signature-Agent")
	flags.StringVar((*string)(&o.config.Profile), "profile", string(signer.Cloudflare), "cloudflare or ietf")
	flags.StringVarP(&o.method, "method", "X", "", "the request's method (default GET, or POST with --body)")
	flags.StringVar(&o.body, "body", "", "`FILE` of the body to cover with Content-Digest; - is standard input")
	flags.StringArrayVar(&o.config.Components, "component", nil, "a further `NAME` to cover, such as @method, @path or a header; may be repeated")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "a header `LINE` to print as well, so that it can be covered")
	flags.DurationVar(&o.config.Lifetime, "lifetime", signer.DefaultLifetime, "how long the signature is valid")
	cobra.CheckErr(cmd.MarkFlagRequired("key"))
	return cmd
}

func (o *signOptions) run(cmd *cobra.Command, target string) (err error) {
	if o.config.Key, err = signer.LoadKey(o.key); err != nil {
		return err
	}
	if o.body != "" {
		o.config.Components = append(o.config.Components, "content-digest")
	}
	s, err := signer.New(o.config)
	if err != nil {
		return err
	}
	if s.CoversBody() && o.body == "" {
		return errors.New("to cover content-digest, give the body with --body")
	}
	r, err := o.request(cmd, target)
	if err != nil {
		return err
	}
	if err := s.Sign(r); errors.Is(err, httpsig.ErrAbsent) {
		return fmt.Errorf("%w; give a header with --header, and a query parameter in the URL", err)
	} else if err != nil {
		return err
	}
	if coversPath.MatchString(r.Header.Get("Signature-Input")) && respelledByCurl.MatchString(target) {
		return fmt.Errorf("curl would respell the path that is signed; use this target for both: %s", respelled(target))
	}
	var out strings.Builder
	_ = r.Header.Write(&out) // into memory
	_, err = io.WriteString(cmd.OutOrStdout(), strings.ReplaceAll(out.String(), "\r\n", "\n"))
	return err
}

var (
	coversPath      = regexp.MustCompile(`"@(path|target-uri|request-target)"`)
	respelledByCurl = regexp.MustCompile(`^[^?#]*([^!-~]|/\.\.?([/?#]|$))`)
)

// respelled escapes the path and removes its dot segments.
func respelled(target string) *url.URL {
	u, _ := url.Parse(target) // a request was made of it
	return u.ResolveReference(u)
}

// request returns the request that curl will send.
func (o *signOptions) request(cmd *cobra.Command, target string) (*http.Request, error) {
	method, content := http.MethodGet, []byte(nil)
	if o.body != "" {
		file, err := open(cmd, o.body)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if content, err = io.ReadAll(file); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	r, err := http.NewRequestWithContext(cmd.Context(), cmp.Or(o.method, method), target, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	if r.URL.Host == "" {
		return nil, fmt.Errorf("the target %q is not a URL such as https://example.com/", target)
	}
	// curl sends characters such as "|" as they are written, where net/url would escape them.
	if path := r.URL.RawPath; !strings.HasPrefix(path, "//") && !strings.ContainsFunc(path, func(c rune) bool { return c <= ' ' || c > '~' }) {
		r.URL.Opaque = path
	}
	for _, line := range o.headers {
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) == "" { // curl sends no empty header
			return nil, fmt.Errorf(`the header %q is not of the form "Name: value"`, line)
		}
		r.Header.Add(name, strings.TrimSpace(value))
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	return r, nil
}
