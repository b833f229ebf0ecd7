// Package clienthello finds the request-mTLS flag (draft-jhoyla-req-mtls-flag) in a TLS ClientHello.
// crypto/tls tells a server which extensions a client sent, but not what is in them.
package clienthello

import "golang.org/x/crypto/cryptobyte"

// IANA has assigned neither of these. They are the values that Cloudflare's demo uses.
const (
	flagsExtension  = 0xfe01
	requestMTLSFlag = 80
)

// requestsMTLS reads the body of a ClientHello (RFC 8446, section 4.1.2).
func requestsMTLS(hello cryptobyte.String) bool {
	const versionAndRandom = 2 + 32
	var sessionID, cipherSuites, compression, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) ||
		!hello.ReadUint8LengthPrefixed(&sessionID) ||
		!hello.ReadUint16LengthPrefixed(&cipherSuites) ||
		!hello.ReadUint8LengthPrefixed(&compression) ||
		!hello.ReadUint16LengthPrefixed(&extensions) {
		return false
	}
	var id uint16
	var data cryptobyte.String
	for extensions.ReadUint16(&id) && extensions.ReadUint16LengthPrefixed(&data) {
		if id == flagsExtension {
			return hasFlag(data, requestMTLSFlag)
		}
	}
	return false
}

// hasFlag reads a tls_flags extension (draft-ietf-tls-tlsflags, section 2). The draft aborts the
// handshake on an invalid one. Here it only sets no flag, as others may use the same code point.
func hasFlag(data cryptobyte.String, flag int) bool {
	var octets cryptobyte.String
	if !data.ReadUint8LengthPrefixed(&octets) || !data.Empty() || len(octets) <= flag/8 {
		return false
	}
	minimal := octets[len(octets)-1] != 0
	return minimal && octets[flag/8]&(1<<(flag%8)) != 0
}
