package streamdml.example;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;

/** Maps a topic of points with the newest published metric. See docs/formats.md. */
public final class MapVectors {
  public static void main(String[] arguments) throws InterruptedException {
    if (arguments.length != 4 && arguments.length != 5) {
      System.err.println("Usage: java -jar map-vectors.jar BROKERS METRICS INPUT OUTPUT [NAME]");
      System.exit(2);
    }
    String input = arguments[2];
    String output = arguments[3];
    String name = arguments.length == 5 ? arguments[4] : "default";
    // TLS and SASL settings go here.
    Map<String, Object> client = Map.of(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);

    // Until there is a metric, the points wait in their topic.
    var metrics = new MetricSubscriber(client, arguments[1], name);
    metrics.catchUp();

    var topology =
        new Topology()
            .addSource("points", input)
            .addProcessor("map", () -> new Mapper(metrics::latest), "points")
            .addSink(Mapper.MAPPED, output, "map")
            .addSink(Mapper.REJECTED, output + "-rejected", "map");
    start(new KafkaStreams(topology, settings(client, "map-" + output)));

    try {
      metrics.follow();
    } catch (RuntimeException error) {
      exit(error); // Better than to map with a metric that can no longer change.
    }
  }

  private static StreamsConfig settings(Map<String, Object> client, String group) {
    var settings = new HashMap<>(client);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, group);
    settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    settings.put(StreamsConfig.consumerPrefix("isolation.level"), "read_committed");
    return new StreamsConfig(settings);
  }

  private static void start(KafkaStreams streams) {
    streams.setStateListener(
        (state, before) -> {
          if (state == KafkaStreams.State.ERROR) {
            exit(new IllegalStateException("Kafka Streams has stopped: see the error above"));
          }
        });
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(Duration.ofSeconds(30))));
    streams.start();
  }

  private static void exit(RuntimeException error) {
    System.err.println(error);
    // On a thread of its own, as the shutdown hook waits for those of Kafka Streams.
    new Thread(() -> System.exit(1)).start();
  }
}
