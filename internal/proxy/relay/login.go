package relay

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
)

var loginKey = []byte(rand.Text())

// Login returns a Client's Login for those credentials. It means nothing outside this process.
func Login(credentials ...string) [32]byte {
	var text []byte
	for _, part := range credentials {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	mac := hmac.New(sha256.New, loginKey)
	mac.Write(text)
	return [32]byte(mac.Sum(nil))
}
