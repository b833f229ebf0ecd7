package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/proxy"
)

const passwordVariable = "WEBBOTAUTH_PROXY_PASSWORD"

type proxyOptions struct {
	signerOptions
	listen, caStore, caOut, caFile string
}

func proxyCommand() *cobra.Command {
	var o proxyOptions
	cmd := &cobra.Command{
		Use:   "proxy --key FILE [--agent URL]",
		Short: "Runs an HTTP proxy that signs all that a browser or crawler sends",
		Long: `Runs an HTTP proxy that signs every request, HTTPS included. It ends each tunnel with a
certificate from its own CA, which it makes once. It changes no trust store; at start it prints
how to make curl, Node, Python and Chromium use it and trust it.

Whoever reaches the proxy signs as your bot. To listen on any address but loopback, put a password
in ` + passwordVariable + `. Clients then send it with any user name.`,
		Example: "  caddy web-bot-auth proxy --key bot.pem --agent https://bot.example --ca-out proxy.crt",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `ADDR` to listen on; port 0 takes any free port")
	flags.StringVar(&o.caOut, "ca-out", "", "`FILE` to write the root certificate to, which clients must trust (default: beside the CA, ending in .crt)")
	flags.StringVar(&o.caStore, "ca-store", "", "`FILE` that keeps the CA and its private key (default: web_bot_auth/proxy-ca.pem in your configuration folder)")
	flags.StringVar(&o.caFile, "ca-file", "", "`PEM` file of roots to trust for the sites, besides the system's")
	return cmd
}

func (o *proxyOptions) run(cmd *cobra.Command) error {
	config, err := o.proxyConfig()
	if err != nil {
		return err
	}
	config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	rootFile, err := o.writeRoot(config.CA)
	if err != nil {
		return err
	}
	p, err := proxy.Listen(config)
	if errors.Is(err, proxy.ErrNeedsPassword) {
		return fmt.Errorf("%w; set %s", err, passwordVariable)
	} else if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := instructions(config, p.Addr(), p.KeyID(), rootFile).print(cmd); err != nil {
		return err
	}
	return p.Serve(ctx)
}

func (o *proxyOptions) proxyConfig() (config proxy.Config, err error) {
	config.Address, config.Password = o.listen, os.Getenv(passwordVariable)
	if strings.ContainsFunc(config.Password, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return config, fmt.Errorf("%s has a character that cannot be typed, such as a carriage return or a byte order mark from its file", passwordVariable)
	}
	if config.Signing, err = o.signerConfig(); err != nil {
		return config, err
	}
	if config.Header, err = o.header(); err != nil {
		return config, err
	}
	if config.Header.Get("Host") != "" {
		return config, errors.New("the proxy cannot set Host; each request names its own")
	}
	if o.caFile != "" {
		roots, err := pemcerts.WithSystem(o.caFile)
		if err != nil {
			return config, err
		}
		config.Roots = roots
	}
	if o.caStore == "" {
		folder, err := os.UserConfigDir()
		if err != nil {
			return config, fmt.Errorf("%w; say where to keep the CA with --ca-store", err)
		}
		o.caStore = filepath.Join(folder, "web_bot_auth", "proxy-ca.pem")
	}
	config.CA, err = proxy.OpenCA(o.caStore)
	return config, err
}

// writeRoot returns an absolute path, so that the printed commands work in any folder.
func (o *proxyOptions) writeRoot(ca *proxy.CA) (string, error) {
	path, err := filepath.Abs(cmp.Or(o.caOut, strings.TrimSuffix(o.caStore, ".pem")+".crt"))
	if err != nil {
		return "", err
	}
	return path, ca.WriteRoot(path)
}

// instructions say how to use the proxy, in commands for a POSIX shell.
func instructions(config proxy.Config, listening *net.TCPAddr, keyID, rootFile string) *lines {
	address := *listening
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	server, root := shellWord("http://"+address.String()), shellWord(rootFile)
	login := server

	var out lines
	out.add("The proxy listens on %s and signs with the key %s.", listening, keyID)
	out.add("Clients must trust its root certificate, %s.", rootFile)
	if config.Password != "" {
		out.add("They must also send the password. Chromium asks for it.")
		variable := passwordVariable
		if url.QueryEscape(config.Password) != config.Password {
			variable = "ENCODED_PASSWORD"
			out.add("It cannot stand in a URL as it is, so set %s to its percent-encoded form for these commands.", variable)
		}
		login = fmt.Sprintf(`"http://bot:$%s@%s"`, variable, &address)
	}
	example := func(client, format string, args ...any) {
		out.add("")
		out.add("%s:", client)
		out.add("  "+format, args...)
	}
	example("curl", "curl --proxy %s --cacert %s https://example.com/", login, root)
	example("Node 22.21, 24.5 or later (older ones need a proxy agent in the program, such as undici's EnvHttpProxyAgent)",
		"https_proxy=%s http_proxy=%[1]s NODE_USE_ENV_PROXY=1 NODE_EXTRA_CA_CERTS=%s node bot.js", login, root)
	example("Python", "https_proxy=%s http_proxy=%[1]s SSL_CERT_FILE=%s REQUESTS_CA_BUNDLE=%[2]s python3 bot.py", login, root)
	example("Chromium", `chromium --proxy-server=%s --ignore-certificate-errors-spki-list=%s --user-data-dir="$(mktemp -d)" https://example.com/`,
		server, config.CA.SPKIHash())
	return &out
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
