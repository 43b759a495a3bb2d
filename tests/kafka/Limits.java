import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** A managed service's policy: records of 8 MiB at most, and no setting but that and compaction. */
public class Limits implements CreateTopicPolicy, AlterConfigPolicy {
  public void validate(CreateTopicPolicy.RequestMetadata request) {
    if (request.topic().startsWith("forbidden")) throw new PolicyViolationException("ask the platform team");
    if (!request.topic().startsWith("__")) check(request.configs());
  }

  public void validate(AlterConfigPolicy.RequestMetadata request) {
    if (!request.resource().name().startsWith("__")) check(request.configs());
  }

  private static void check(Map<String, String> settings) {
    settings.forEach((name, value) -> {
      if (name.equals("max.message.bytes") ? Long.parseLong(value) > 8 << 20 : !name.equals("cleanup.policy"))
        throw new PolicyViolationException(name + " is beyond this service's limits");
    });
  }

  public void configure(Map<String, ?> settings) {}

  public void close() {}
}
