package streamdml.example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Follows a published metric. One thread calls the methods that read; any may call latest(). */
public final class MetricSubscriber {
  public record Revision(long number, Metric metric) {}

  private static final Logger LOG = LoggerFactory.getLogger(MetricSubscriber.class);
  private static final Duration POLL = Duration.ofMillis(500);

  private final Consumer<byte[], byte[]> consumer;
  private final String topic;
  private final String name;
  private volatile Revision latest;

  public MetricSubscriber(Map<String, Object> clientSettings, String topic, String name) {
    // No group: every instance needs every record.
    var settings = new HashMap<>(clientSettings);
    settings.put(ConsumerConfig.ISOLATION_LEVEL_CONFIG, "read_committed");
    settings.put(ConsumerConfig.AUTO_OFFSET_RESET_CONFIG, "earliest");
    // A topic that the broker made by itself would not be compacted.
    settings.put(ConsumerConfig.ALLOW_AUTO_CREATE_TOPICS_CONFIG, false);
    var bytes = new ByteArrayDeserializer();
    this.consumer = new KafkaConsumer<>(settings, bytes, bytes);
    this.topic = topic;
    this.name = name;
  }

  /** The highest revision that could be read, or null before the first. */
  public Revision latest() {
    return latest;
  }

  /** Reads all that is published, and waits for as long as it takes to have a metric. */
  public void catchUp() throws InterruptedException {
    LOG.info("waiting for a metric called '{}' in topic {}", name, topic);
    while (!readToEnd() || latest == null) {
      Thread.sleep(POLL.toMillis());
    }
    LOG.info("using revision {}", latest.number());
  }

  /** Takes each newer revision as it comes. It ends only by throwing. */
  public void follow() {
    while (true) {
      Revision before = latest;
      consumer.poll(POLL).forEach(this::take);
      if (latest != before) {
        LOG.info("using revision {}", latest.number());
      }
    }
  }

  private boolean readToEnd() {
    try {
      List<TopicPartition> partitions =
          consumer.partitionsFor(topic).stream()
              .map(info -> new TopicPartition(topic, info.partition()))
              .toList();
      consumer.assign(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
        consumer.poll(POLL).forEach(this::take);
      }
      return true;
    } catch (TimeoutException error) {
      LOG.warn("cannot read topic {}, retrying: {}", topic, error.getMessage());
      return false;
    }
  }

  private void take(ConsumerRecord<byte[], byte[]> record) {
    if (!Arrays.equals(record.key(), name.getBytes(UTF_8)) || record.value() == null) {
      return;
    }
    try {
      long number = revisionOf(record);
      if (latest == null || number > latest.number()) {
        latest = new Revision(number, Metric.fromBytes(record.value()));
      }
    } catch (IllegalArgumentException error) {
      LOG.warn("passing over offset {} of {}: {}", record.offset(), topic, error.getMessage());
    }
  }

  private static long revisionOf(ConsumerRecord<?, ?> record) {
    Header header = record.headers().lastHeader("revision");
    String text = header == null || header.value() == null ? "" : new String(header.value(), UTF_8);
    if (!text.matches("[0-9]{1,18}")) {
      throw new IllegalArgumentException("it has no revision header of 1 to 18 digits");
    }
    return Long.parseLong(text);
  }
}
