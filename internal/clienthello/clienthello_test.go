package clienthello

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/cryptobyte"
	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

func unhex(text string) []byte { return testbot.Must(hex.DecodeString(strings.TrimSpace(text))) }

type extension struct {
	id   uint16
	data []byte
}

func flags(data string) extension { return extension{0xfe01, unhex(data)} }
func padding(size int) extension  { return extension{21, make([]byte, size)} }

const tenZeros = "00000000000000000000"

var flag80 = flags("0b" + tenZeros + "01")

// hello returns a ClientHello message, without the record layer.
func hello(extensions ...extension) []byte {
	b := cryptobyte.NewBuilder([]byte{typeClientHello})
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddBytes(unhex("0303" + strings.Repeat("ab", 32) + "00" + "00021301" + "0100"))
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			for _, e := range extensions {
				b.AddUint16(e.id)
				b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(e.data) })
			}
		})
	})
	return b.BytesOrPanic()
}

// helloOfSize returns a flagged hello whose body has this length.
func helloOfSize(size int) []byte {
	return hello(padding(size+messageHeaderLen-len(hello(padding(0), flag80))), flag80)
}

func records(message []byte, size int) (wire []byte) {
	for fragment := range slices.Chunk(message, size) {
		wire = append(append(wire, 22, 3, 1, byte(len(fragment)>>8), byte(len(fragment))), fragment...)
	}
	return wire
}

func wire(extensions ...extension) []byte { return records(hello(extensions...), maxRecord) }

func scanned(wire []byte, readSize int) (s scanner) {
	for data := range slices.Chunk(wire, readSize) {
		s.scan(data)
	}
	return s
}

var examples = map[string]struct {
	wire    []byte
	flagged bool
}{
	"the flag":                  {wire(flag80), true},
	"among other extensions":    {wire(padding(9), flag80, extension{43, unhex("020304")}), true},
	"among other flags":         {wire(flags("0cff" + tenZeros[2:] + "8101")), true},
	"records of one byte":       {records(hello(flag80), 1), true},
	"more after it":             {append(wire(flag80), "\x17\x03\x03\x00\x01x"...), true},
	"largest":                   {records(helloOfSize(maxHello), maxRecord), true},
	"too large":                 {records(helloOfSize(maxHello+1), maxRecord), false},
	"claims 16 MiB":             {records(unhex("01ffffff"), 4), false},
	"record too large":          {records(helloOfSize(maxRecord), maxRecord+1), false},
	"empty record":              {append(unhex("1603010000"), wire(flag80)...), false},
	"no extensions":             {wire(), false},
	"empty hello":               {records(unhex("01000000"), 4), false},
	"flag 79":                   {wire(flags("0a" + tenZeros[2:] + "80")), false},
	"flag 81":                   {wire(flags("0b" + tenZeros + "02")), false},
	"flag 87":                   {wire(flags("0b" + tenZeros + "80")), false},
	"flag 88":                   {wire(flags("0c" + tenZeros + "0001")), false},
	"no flags":                  {wire(flags("00")), false},
	"empty extension":           {wire(flags("")), false},
	"trailing zero octet":       {wire(flags("0c" + tenZeros + "0100")), false},
	"length too long":           {wire(flags("0c" + tenZeros + "01")), false},
	"length too short":          {wire(flags("0b" + tenZeros + "0101")), false},
	"another code point":        {wire(extension{0xfe02, flag80.data}), false},
	"inside another extension":  {wire(extension{21, append(unhex("fe01000c"), flag80.data...)}), false},
	"only in a second hello":    {append(wire(), wire(flag80)...), false},
	"another handshake message": {records(append([]byte{2}, hello(flag80)[1:]...), maxRecord), false},
	"another record type":       {append([]byte{23}, wire(flag80)[1:]...), false},
	"plain HTTP":                {[]byte("GET / HTTP/1.1\r\n"), false},
}

func TestExamples(t *testing.T) {
	for name, example := range examples {
		for _, readSize := range []int{1, 7, 1 << 20} {
			if s := scanned(example.wire, readSize); !s.done || s.flagged != example.flagged || s.message != nil {
				t.Errorf("%s, in reads of %d: done %t, flagged %t, %d bytes held", name, readSize, s.done, s.flagged, cap(s.message))
			}
		}
	}
}

func TestCapturedHello(t *testing.T) {
	captured := unhex(string(testenv.Vector(t, "req-mtls-clienthello.hex")))
	for size := 1; size <= len(captured); size++ {
		if !scanned(captured, size).flagged || !scanned(records(captured[recordHeaderLen:], size), 512).flagged {
			t.Errorf("the flag is not found in pieces of %d bytes", size)
		}
	}
}

func TestTruncatedHello(t *testing.T) {
	message := hello(padding(3), flag80)
	whole := records(message, 20)
	for n := range whole {
		if s := scanned(whole[:n], 512); s.done || s.flagged {
			t.Errorf("decided after %d of %d bytes", n, len(whole))
		}
	}
	body := message[messageHeaderLen:]
	for n := range body {
		if requestsMTLS(body[:n]) {
			t.Errorf("found the flag in %d of %d bytes", n, len(body))
		}
	}
}

func TestFlagIsFoundExactlyWhenSet(t *testing.T) {
	property := rapid.Custom(func(t *rapid.T) bool {
		set := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(78, 82), rapid.IntRange(0, 2039)), 1, 4).Draw(t, "flags")
		octets := make([]byte, slices.Max(set)/8+1)
		for _, flag := range set {
			octets[flag/8] |= 1 << (flag % 8)
		}
		others := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) extension {
			return extension{rapid.Uint16Max(0xfe00).Draw(t, "id"), rapid.SliceOf(rapid.Byte()).Draw(t, "data")}
		}), 0, 8).Draw(t, "others")
		all := slices.Insert(others, rapid.IntRange(0, len(others)).Draw(t, "place"), extension{0xfe01, append([]byte{byte(len(octets))}, octets...)})
		s := scanned(records(hello(all...), rapid.IntRange(1, 600).Draw(t, "record")), rapid.IntRange(1, 600).Draw(t, "read"))
		return s.done && s.flagged == slices.Contains(set, 80)
	})
	for seed := range 1000 {
		if !property.Example(seed) {
			t.Errorf("wrong answer for seed %d", seed)
		}
	}
}

func TestWatchChangesNoByte(t *testing.T) {
	l := Watch(testbot.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")))
	for name, example := range examples {
		client := testbot.Must(new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String()))
		go func() {
			_, _ = client.Write(example.wire)
			client.Close()
		}()
		server := testbot.Must(l.Accept())
		if got := testbot.Must(io.ReadAll(server)); !bytes.Equal(got, example.wire) || RequestsMTLS(server) != example.flagged {
			t.Errorf("%s: read %d of %d bytes, flagged %t", name, len(got), len(example.wire), RequestsMTLS(server))
		}
		server.Close()
	}
	l.Close()
	if c, err := l.Accept(); err == nil || c != nil || RequestsMTLS(c) {
		t.Errorf("a closed listener gave %v, %v", c, err)
	}
}

// FuzzScanner checks that reads may be cut anywhere, that memory is bounded and then freed, and that
// no flag is found without its extension.
func FuzzScanner(f *testing.F) {
	for _, example := range examples {
		if len(example.wire) < 1000 {
			f.Add(example.wire, uint8(2))
		}
	}
	f.Fuzz(func(t *testing.T, wire []byte, readSize uint8) {
		whole, cut := scanned(wire, len(wire)+1), scanned(wire, int(readSize)+1)
		if whole.done != cut.done || whole.flagged != cut.flagged {
			t.Errorf("whole: %+v, cut: %+v", whole, cut)
		}
		if len(cut.message) > messageHeaderLen+maxHello || (cut.done && cut.message != nil) {
			t.Errorf("%d bytes held, done %t", len(cut.message), cut.done)
		}
		if cut.flagged && !bytes.Contains(wire, []byte{0xfe}) {
			t.Error("flagged without the extension")
		}
	})
}

// BenchmarkScanner is what watching adds to a handshake, for the hello that crypto/tls sends.
func BenchmarkScanner(b *testing.B) {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: "a.test"}).HandshakeContext(b.Context()) }()
	buffer := make([]byte, maxRecord)
	wire := buffer[:testbot.Must(server.Read(buffer))]
	b.ReportAllocs()
	for b.Loop() {
		if !scanned(wire, 512).done {
			b.Fatal("the hello is incomplete")
		}
	}
}
