package relay

import "strings"

var unescaper = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\n`, "\n", `\t`, "\t", `\r`, "\r", `\b`, "\b", `\f`, "\f", `\0`, "\x00")

// Unescape undoes the escapes that ClickHouse writes in a string.
func Unescape(text string) string { return unescaper.Replace(text) }
