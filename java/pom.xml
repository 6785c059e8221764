<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <groupId>zentf</groupId>
  <artifactId>zentf</artifactId>
  <version>0.1.0</version>
  <description>The zentf plugin for TensorFlow-Java, and its exported models. Not AMD's package.</description>

  <properties>
    <!-- Where libzentf.so is. The Makefile names the installed one. -->
    <zentf.library.folder>${project.basedir}/../build/bazel-bin/tensorflow_plugin</zentf.library.folder>
    <!-- What examples/wide_and_deep.py wrote, for the tests. -->
    <zentf.model>${project.basedir}/../build/wide_and_deep</zentf.model>
    <zentf.platform>linux-x86_64</zentf.platform>
    <tensorflow.version>1.1.0</tensorflow.version>
    <maven.compiler.release>11</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.tensorflow</groupId>
      <artifactId>tensorflow-core-api</artifactId>
      <version>${tensorflow.version}</version>
    </dependency>
    <dependency>
      <groupId>org.tensorflow</groupId>
      <artifactId>tensorflow-core-native</artifactId>
      <version>${tensorflow.version}</version>
      <classifier>${zentf.platform}</classifier>
    </dependency>
    <dependency>
      <groupId>net.java.dev.jna</groupId>
      <artifactId>jna</artifactId>
      <version>5.18.1</version>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.14.5</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <resource>
        <directory>${zentf.library.folder}</directory>
        <includes>
          <include>libzentf.so</include>
        </includes>
        <targetPath>zentf/${zentf.platform}</targetPath>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
        <configuration>
          <overwrite>true</overwrite>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all,-classfile</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
        <executions>
          <execution>
            <id>default-testCompile</id>
            <configuration>
              <compileSourceRoots>
                <root>${project.build.testSourceDirectory}</root>
                <root>${project.basedir}/../examples/java</root>
              </compileSourceRoots>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
      </plugin>
      <!-- The tests run after packaging, so that the library comes out of the jar as a user's does. -->
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.4</version>
        <configuration>
          <classesDirectory>${project.build.directory}/${project.build.finalName}.jar</classesDirectory>
          <systemPropertyVariables>
            <zentf.model>${zentf.model}</zentf.model>
            <zentf.version>${project.version}</zentf.version>
          </systemPropertyVariables>
          <environmentVariables>
            <!-- Caps nothing, but keeps the plugin active on a CPU with only the portable kernels. -->
            <ZENTF_ISA>avx512_bf16</ZENTF_ISA>
            <ZENTF_CACHE_DIR>${project.build.directory}/cache</ZENTF_CACHE_DIR>
          </environmentVariables>
        </configuration>
        <executions>
          <execution>
            <id>default-test</id>
            <phase>integration-test</phase>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputFile>${project.build.directory}/classpath.txt</outputFile>
          <includeScope>runtime</includeScope>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>arm</id>
      <activation>
        <os>
          <arch>aarch64</arch>
        </os>
      </activation>
      <properties>
        <zentf.platform>linux-arm64</zentf.platform>
      </properties>
    </profile>
  </profiles>
</project>
