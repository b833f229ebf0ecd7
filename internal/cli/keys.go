package cli

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

func keygenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keygen --out FILE",
		Short: "Makes a bot's private key",
		Long: `Writes a new Ed25519 key as PKCS #8 PEM that only you can read, and prints its thumbprint,
which signatures carry as keyid. It never overwrites a file.`,
		Example: "  caddy web-bot-auth keygen --out bot.pem",
		Args:    cobra.NoArgs,
	}
	out := cmd.Flags().StringP("out", "o", "", "the `FILE` to create")
	cobra.CheckErr(cmd.MarkFlagRequired("out"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		public, private, err := ed25519.GenerateKey(nil)
		if err != nil {
			return err
		}
		key, err := keys.New(public)
		if err != nil {
			return err
		}
		if err := saveKey(*out, private); err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), key.Thumbprint)
		return err
	}
	return cmd
}

func saveKey(path string, key ed25519.PrivateKey) error {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists; choose another name, as a lost key cannot be made again", path)
	} else if err != nil {
		return err
	}
	if err := errors.Join(pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func jwksCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "jwks FILE...",
		Short: "Prints the public JWK Set of keys",
		Long: `Prints the public halves of the keys in these files as one JWK Set, each with its thumbprint
as kid. A file holds public or private keys, as PEM, a JWK or a JWK Set.`,
		Example: "  caddy web-bot-auth jwks bot.pem > public.json",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			set, err := readKeys(paths...)
			if err != nil {
				return err
			}
			text, err := keys.MarshalSet(set.Keys)
			if err != nil {
				return err
			}
			return PrintJSON(cmd.OutOrStdout(), json.RawMessage(text))
		},
	}
}

// readKeys returns the public half of each key in the files, once.
func readKeys(paths ...string) (*keys.Set, error) {
	set := &keys.Set{}
	for _, path := range paths {
		pairs, err := keys.Read(path)
		if err != nil {
			return nil, err
		}
		for _, pair := range pairs {
			if !slices.ContainsFunc(set.Keys, func(k *keys.Key) bool { return k.Thumbprint == pair.Thumbprint }) {
				set.Keys = append(set.Keys, pair.Key)
			}
		}
	}
	return set, nil
}
