import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: BOOTSTRAP TOPIC FILE. Each line of the file is "CODEC commit|abort VALUE VALUE ...". */
public class Produce {
  public static void main(String[] args) throws Exception {
    for (String line : java.nio.file.Files.readAllLines(java.nio.file.Path.of(args[2]))) {
      String[] words = line.split(" ");
      Map<String, Object> settings =
          Map.of(
              "bootstrap.servers", args[0],
              "transactional.id", args[1],
              "compression.type", words[0],
              "retry.backoff.ms", 10,
              "linger.ms", 100);
      var text = new StringSerializer();
      try (var producer = new KafkaProducer<>(settings, text, text)) {
        producer.initTransactions();
        producer.beginTransaction();
        for (int i = 2; i < words.length; i++) {
          producer.send(new ProducerRecord<>(args[1], words[i]));
        }
        producer.flush();
        if (words[1].equals("commit")) {
          producer.commitTransaction();
        } else {
          producer.abortTransaction();
        }
      }
    }
  }
}
