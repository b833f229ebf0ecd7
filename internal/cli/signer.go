package cli

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

// signerOptions are the flags that sign and proxy share.
type signerOptions struct {
	config  signer.Config
	key     string
	headers []string
}

func (o *signerOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.key, "key", "", "`FILE` of the private key: PEM or a JWK")
	flags.StringVar(&o.config.Agent, "agent", "", "the bot's origin or key-set `URL`, to send as Signature-Agent")
	flags.StringVar((*string)(&o.config.Profile), "profile", string(signer.Cloudflare), "cloudflare or ietf")
	flags.StringArrayVar(&o.config.Components, "component", nil, "a further `NAME` to cover, such as @method, @path or a header; may be repeated")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "a header `LINE` to add, so that it can be covered; may be repeated")
	flags.DurationVar(&o.config.Lifetime, "lifetime", signer.DefaultLifetime, "how long a signature is valid")
	cobra.CheckErr(cmd.MarkFlagRequired("key"))
}

func (o *signerOptions) signerConfig() (_ signer.Config, err error) {
	o.config.Key, err = signer.LoadKey(o.key)
	return o.config, err
}

// header returns the fields given with --header. It refuses an empty one, which curl would not send.
func (o *signerOptions) header() (http.Header, error) {
	header := http.Header{}
	for _, line := range o.headers {
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) == "" {
			return nil, fmt.Errorf(`the header %q is not of the form "Name: value"`, line)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	return header, nil
}
