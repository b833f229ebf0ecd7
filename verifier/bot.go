package verifier

import "time"

// Bot describes a bot and the proofs that it may offer: signatures, client certificates and the
// addresses that it comes from. Any one proof is enough. Entries with one name describe one bot.
type Bot struct {
	// Name is what verdicts call the bot: 1 to 64 letters, digits, ".", "_" or "-".
	Name string `json:"name"`
	// Operator and Purpose are optional labels of the same form.
	Operator string `json:"operator,omitempty"`
	Purpose  string `json:"purpose,omitempty"`

	// URL is what the bot sends as Signature-Agent, and where it publishes its keys. A bare origin
	// stands for its well-known directory.
	URL string `json:"url,omitempty"`
	// KeysURL is where to fetch the keys instead, for a host that redirects.
	KeysURL string `json:"keys_url,omitempty"`
	// KeyFiles hold public keys (PEM, a JWK or a JWK Set) that prove the bot whatever agent a request
	// names. They are read again every minute.
	KeyFiles []string `json:"key_files,omitempty"`
	// Keys is the text of such a file, for a program that holds the keys itself.
	Keys string `json:"keys,omitempty"`
	// Intermediary lists the operators that the bot may speak for in a signed Forwarded header.
	Intermediary []string `json:"intermediary,omitempty"`
	// MaxLifetime and Nonce override those of the Config, unless they are zero.
	MaxLifetime time.Duration `json:"max_lifetime,omitempty"`
	Nonce       NonceMode     `json:"nonce,omitempty"`

	// ClientCerts are the TLS client certificates that prove the bot.
	ClientCerts []ClientCert `json:"client_certs,omitempty"`

	// UserAgents are the product tokens by which the bot calls itself, in User-Agent and in
	// robots.txt. A token that ends in "/" needs that slash, and one that ends in "*" is a prefix.
	UserAgents []string `json:"user_agents,omitempty"`
	// RobotsTokens are further robots.txt groups that the bot follows if none names the token it sent.
	RobotsTokens []string `json:"robots_tokens,omitempty"`
	// Addresses prove a request that has one of the tokens. Each is an address, a CIDR range, or the
	// https URL or file of a list.
	Addresses []string `json:"addresses,omitempty"`
	// ReverseDNS are domain suffixes. An address proves such a request too if it has a PTR name
	// under one of them, and that name resolves to the address.
	ReverseDNS []string `json:"reverse_dns,omitempty"`
	// OtherSenders is set if honest requests with the bot's token also come from other addresses, as
	// link previews do from people's phones. Those are then unverifiable, and not impostors.
	OtherSenders bool `json:"other_senders,omitempty"`

	builtIn bool // it comes from the catalog, and the config does not name it
}

// ClientCert describes the TLS client certificates of a bot. The server must ask for one.
type ClientCert struct {
	// CAFile holds the PEM roots that the certificate must chain to. The system's do not count.
	// It is read again every minute.
	CAFile string `json:"ca_file"`
	// SANs are DNS names, URIs, email or IP addresses, one of which the certificate must have.
	SANs []string `json:"sans"`
}

// NonceMode says what the nonce of a signature is used for.
type NonceMode string

// The nonce modes.
const (
	// NonceGrace is the default. It is like NonceOnce, but the client that first used a nonce may
	// repeat it with GET or HEAD for 10 seconds, as it does when it follows a redirect.
	NonceGrace NonceMode = "grace"
	// NonceOnce lets a signature that has a nonce work once, and any other until it expires.
	NonceOnce NonceMode = "once"
	// NonceRequired is like NonceOnce, but also refuses a signature that has no nonce.
	NonceRequired NonceMode = "required"
	// NonceIgnore lets any signature be reused until it expires.
	NonceIgnore NonceMode = "ignore"
)

// ProvableByAddress reports whether the bot has an address list, a range or a DNS suffix.
func (b *Bot) ProvableByAddress() bool { return len(b.Addresses)+len(b.ReverseDNS) > 0 }

// hasOwnProof reports whether the entry names a key or a certificate, and so is no mere amendment.
func (b *Bot) hasOwnProof() bool {
	return b.URL != "" || b.Keys != "" || len(b.KeyFiles)+len(b.ClientCerts) > 0
}
