# Prints what curl gets from the address in its argument.
url="$1&session_id=$2"
send() {
	more=$1
	shift
	curl -s -w ' => %{http_code} %header{x-clickhouse-exception-code} %{exitcode}\n' "$url&$more" "$@"
}
rows() { seq "$1" | sed 's/$/,curl/'; }

rows 100 | send 'query=INSERT+INTO+t+FORMAT+CSV' --data-binary @-
rows 100 | send 'query=INSERT+INTO+t+FORMAT+CSV' -X POST -T -
{ echo 'INSERT INTO t FORMAT CSV'; rows 100; } | gzip | send '' -H 'Content-Encoding: gzip' --data-binary @-
seq 4 | send 'wanted_structure=n+UInt64' -F 'wanted=@-' -F "query=INSERT INTO t SELECT n, 'external' FROM wanted"
rows 300000 | send 'query=INSERT+INTO+nowhere+FORMAT+CSV' --data-binary @-
send 'query=INSERT+INTO+t+VALUES+(1,2)'
send 'query=SELECT+count()+FROM+t' --compressed
send 'query=SELECT+1' --http1.0
send 'query=SELECT+1' --head -o /dev/null
send 'query=SELECT+1' -u tablelock:wrong
send 'query=INSERT+INTO+t+SELECT+1,2' -X POST -d '' -u tablelock:wrong
send 'compress=1' -d 'SELECT count() FROM t' -o - | od -An -tx1
send '' -d ''
send ''
