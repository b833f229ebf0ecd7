// Package cli holds the subcommands of `caddy web-bot-auth` that need no running server.
package cli

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
)

// Commands returns the subcommands. Only explain --config calls dryRun.
func Commands(dryRun DryRun) []*cobra.Command {
	return []*cobra.Command{keygenCommand(), jwksCommand(), signCommand(), proxyCommand(), checkCommand(), explainCommand(dryRun), reportCommand()}
}

// Printable escapes whatever in text a terminal would act on.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// lines is output for a terminal. Text from outside can neither start a line nor steer the terminal.
type lines []string

func (l *lines) add(format string, args ...any) {
	*l = append(*l, Printable(fmt.Sprintf(format, args...)))
}

func (l *lines) print(cmd *cobra.Command) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(*l, "\n"))
	return err
}

// PrintJSON also escapes the characters that JSON allows but a terminal would act on.
func PrintJSON[T any](w io.Writer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var out []byte
	for _, r := range string(text) + "\n" {
		if r == '\n' || strconv.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	_, err = w.Write(out)
	return err
}

// open takes "-" for standard input.
func open(cmd *cobra.Command, path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(path)
}

const caFileUsage = "`PEM` file of roots to trust for the fetch, besides the system's"

func newFetcher(caFile string, options fetch.Options) (*fetch.Fetcher, error) {
	roots, err := rootsWith(caFile)
	if err != nil {
		return nil, err
	}
	options.Roots = func() *x509.CertPool { return roots }
	return fetch.NewFetcher(options), nil
}

// rootsWith returns the system's roots and those in caFile. Without a file it returns nil, which
// stands for the system's.
func rootsWith(caFile string) (*x509.CertPool, error) {
	if caFile == "" {
		return nil, nil
	}
	return pemcerts.WithSystem(caFile)
}
