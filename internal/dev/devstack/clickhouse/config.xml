<!-- Written by tablelock at each start. Put your own settings in config.d/. -->
<clickhouse>
  <display_name>{{.Name}}</display_name>
  <users_config>{{html .Dir}}/users.xml</users_config>
  <logger><level>warning</level><console>1</console></logger>
{{- if .Server}}
  <path>{{html .Dir}}/data/</path>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{{.HTTPPort}}</http_port>
  <tcp_port>{{.TCPPort}}</tcp_port>
{{- end}}
  <background_schedule_pool_size>16</background_schedule_pool_size>
  <max_connections>4096</max_connections>
  <shutdown_wait_unfinished>1</shutdown_wait_unfinished>
  <query_log>
    <database>system</database>
    <table>query_log</table>
    <ttl>event_date + INTERVAL 30 DAY</ttl>
  </query_log>
{{- if .Cluster}}
{{- $user := index .Users 0}}
  <remote_servers>
    <replicas>
      <shard>
{{- range .Cluster}}
        <replica><host>127.0.0.1</host><port>{{.TCPPort}}</port><user>{{$user.Name}}</user><password>{{html $user.Password}}</password></replica>
{{- end}}
      </shard>
    </replicas>
    <shards>
{{- range .Cluster}}
      <shard>
        <replica><host>127.0.0.1</host><port>{{.TCPPort}}</port><user>{{$user.Name}}</user><password>{{html $user.Password}}</password></replica>
      </shard>
{{- end}}
    </shards>
  </remote_servers>
{{- end}}
</clickhouse>
