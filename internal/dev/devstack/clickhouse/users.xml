<!-- Written by tablelock at each start. Put your own users in users.d/. -->
<clickhouse>
  <profiles>
    <default>
      <!-- A server's defaults, which the embedded engine changes. -->
      <mutations_sync>0</mutations_sync>
      <implicit_select>0</implicit_select>
    </default>
  </profiles>
  <quotas><default/></quotas>
  <users>
    <!-- The embedded engine's console logs in as this user, with no password, so it may touch no data. -->
    <default>
      <password></password>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile>
      <grants><query>GRANT SYSTEM LISTEN ON *.*</query></grants>
    </default>
{{- range .Users}}
    <{{.Name}}>
      <password_sha256_hex>{{sha256 .Password}}</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile>
{{- if .Grants}}
      <grants>{{range .Grants}}<query>{{html .}}</query>{{end}}</grants>
{{- else}}
      <access_management>1</access_management>
{{- end}}
    </{{.Name}}>
{{- end}}
  </users>
</clickhouse>
