// Reads handwritten digits, where make_model.py has filled the folder. It uses com.microsoft.onnxruntime:onnxruntime:
//
//     ortolan exec -- java -cp onnxruntime.jar Classify.java FOLDER

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;

public class Classify {
  public static void main(String[] args) throws IOException, OrtException {
    // The file holds only numbers, commas and brackets.
    String[] numbers = Files.readString(Path.of(args[0], "images.json")).replaceAll("[\\[\\]]", "").split(",");
    var pixels = FloatBuffer.allocate(numbers.length);
    for (String number : numbers) {
      pixels.put(Float.parseFloat(number));
    }

    var env = OrtEnvironment.getEnvironment();
    try (var session = env.createSession(Path.of(args[0], "digits.onnx").toString());
        var input = OnnxTensor.createTensor(env, pixels.rewind(), new long[] {numbers.length / 64, 64});
        var result = session.run(Map.of("pixels", input))) {
      var labels = (long[]) result.get(0).getValue();
      var probabilities = (float[][]) result.get(1).getValue();
      for (int row = 0; row < labels.length; row++) {
        int digit = (int) labels[row];
        System.out.printf(Locale.ROOT, "digit %d, probability %.6f%n", digit, probabilities[row][digit]);
      }
    }
  }
}
