"""What Influx and OTLP share: data points in the shape of Telegraf's JSON, read from their bytes by kernels."""
